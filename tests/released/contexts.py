"""What the released pages take for granted: names in Python, files, and a judge's endpoint."""

import contextlib
import functools
import json
import runpy
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import jax
import numpy as np
from support import FIXTURES, line, written

import orcaid_jax as ox

PENDULUM = "gymnax:Pendulum-v1"
OBS = np.random.default_rng(0).uniform(-1, 1, (400, 2)).round(3)
ACTIONS = OBS @ [[2, 0], [-1, 3]]


def names():
    """Those that a fragment uses without defining them."""
    teacher = ox.teachers.load("pendulum")
    return {
        "jax": jax,
        "ox": ox,
        "key": jax.random.key(0),
        "env": ox.envs.make(PENDULUM),
        "teacher": teacher,
        "other": jax.tree.map(lambda x: 0.9 * x, teacher),
        "rules": ox.load(FIXTURES / "pendulum.json"),
        "student": ox.ObliqueTree(max_size=30),
        "method": ox.Orcaid(),
        "obs": OBS,
        "actions": ACTIONS,
    }


def pendulum_rules(path="rules.json"):
    shutil.copy(FIXTURES / "pendulum.json", path)


def hopper_rules():
    spec = ox.envs.make("gymnasium:Hopper-v4").spec
    then = {name: line(0.5) for name in spec.action_names}
    written(Path("rules.json"), spec.feature_names, {}, [([[]], then)], spec.action_names)


def log(*actions, others=()):
    """Two features, actions that are linear in them, and other columns of noise."""
    noise = np.random.default_rng(1).normal(size=(len(OBS), len(others)))
    table = np.column_stack([OBS, ACTIONS[:, : len(actions)], noise])
    header = ",".join(["level", "flow", *actions, *others])
    np.savetxt("log.csv", table, "%g", ",", header=header, comments="")


def tank():
    """Writes the module `tank`, and returns a factory of its task."""
    shutil.copy(Path(__file__).with_name("tank.py"), ".")
    return functools.partial(runpy.run_path("tank.py")["make"], volume=2.5)


def agent(task, path="agent.zip", policy="MlpPolicy", normalizer=None):
    """An untrained agent of Stable-Baselines3."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = make_vec_env(task)
    if normalizer:
        (env := VecNormalize(env)).save(normalizer)
    PPO(policy, env, seed=0, device="cpu").save(path)


@contextlib.contextmanager
def judge_endpoint():
    """Yields its address, and the keys that it was sent. It gives one stored reply to all."""
    (answer,) = json.loads((FIXTURES / "answers_v1.json").read_text())["answers"]
    completion, keys = {"choices": [{"message": {"content": json.dumps(answer["reply"])}}]}, []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            keys.append(self.headers["Authorization"])
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(completion).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", keys
        finally:
            server.shutdown()
