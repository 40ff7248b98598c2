"""Work for several CPU devices, in a process of its own, since their number is set at the start.

python on_devices.py FOLDER DEVICES [PROCESS PORT]
"""

import sys
from pathlib import Path

import jax
import numpy as np

import orcaid_jax as ox
from orcaid_jax.core.devices import shared_by
from orcaid_jax.loop.running import run_loop

# No count below divides by 4.
METHOD = ox.Orcaid(rounds=2, steps=3001, episodes=9)
# By the number of processes. Each compiles for itself, so two get the student that compiles sooner.
STUDENTS = {
    1: ox.ObliqueTree(max_size=30, max_depth=2, refine_steps=20),
    2: ox.AxisTree(max_size=30, max_depth=2),
}


def results(devices, checkpoint, processes):
    student = STUDENTS[processes]
    env, teacher = ox.envs.make("gymnax:Pendulum-v1"), ox.teachers.load("pendulum")
    keys, options = jax.random.split(jax.random.key(0), 5), {"devices": devices}
    obs = np.random.default_rng(0).normal(size=(5001, 3))
    actions = np.tanh(obs @ [1, 2, 0.5]) + 0.3 * np.abs(obs[:, 0] - obs[:, 2])
    fits = [ox.fit(key, obs, actions, student, **options) for key in keys]

    small = ox.Dagger(rounds=2, samples=2222, episodes=3)
    if (
        devices and processes == 1
    ):  # only that they can be laid out: compiling each would take minutes
        for other in ox.Knn(), ox.Svm(steps=5):
            loop = ox.distiller(env, teacher, other, small)
            shared_by(devices, lambda loop=loop: jax.jit(run_loop).lower(loop, keys[0]) and None)

    options["checkpoint"] = checkpoint
    runs = ox.sweep(keys, env, teacher, student, METHOD, **options)
    run = ox.distill(keys[0], env, teacher, student, METHOD, **options) if devices else runs[0]
    return {
        "fits": [jax.vmap(fit)(obs)[:, 0] - actions for fit in fits],
        "sweep_returns": runs.history.mean_return,
        "sweep_planes": runs.policy.weights,
        "returns": run.history.teacher_return,
        "errors": run.history.error_on_teacher_states,
        "steps": run.history.steps,
    }


if __name__ == "__main__":
    folder, count, *peer = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", int(count))
    if peer:
        address = f"127.0.0.1:{peer[1]}"
        jax.distributed.initialize(address, 2, int(peer[0]), coordinator_bind_address=address)
    assert jax.device_count() == 4
    arguments = jax.devices(), Path(folder, "checkpoints"), jax.process_count()
    first, again = results(*arguments), results(*arguments)
    np.testing.assert_equal(jax.device_get(again), jax.device_get(first))  # from the checkpoints
    np.savez(Path(folder, f"{jax.process_index()}.npz"), **first)
