"""The two ends of a deployment: the memory of a large log, and the time of one decision in C.

    python bench/deployment.py TEACHERS

Run it on an idle machine. It rewrites its tables in the docs, and exits with 1 on a missed target.
"""

import ctypes
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import report
from fit_speed import ROWS, visited
from measures import peak_gigabytes, teachers_folder, timed
from tasks import named

import orcaid_jax as ox

LOG_ROWS, BATCH, PASSES = 1_000_000, 1000, 9
# In a file of its own, so that the compiler cannot fold the rules into the loop.
DRIVER = """
int orcaid_act(const float *obs, float *action);
void act_on_rows(const float *obs, float *action, int rows, int features, int actions) {
    for (int i = 0; i < rows; i++) orcaid_act(obs + i * features, action + i * actions);
}
"""


def large_log(teacher, folder):
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(teacher.width)]
    actions = [f"a{i}" for i in range(len(teacher.network.low))]
    with (folder / "log.csv").open("w") as file:
        print(*names, *actions, sep=",", file=file)
        for _ in range(LOG_ROWS // ROWS):
            obs = rng.normal(size=(ROWS, teacher.width))
            np.savetxt(file, np.hstack([obs, teacher(obs)]), "%.7g", ",")
    student = ox.ObliqueTree(max_size=400)
    _, seconds = timed(ox.fit, jax.random.key(0), folder / "log.csv", actions, student)
    return {
        "rows": LOG_ROWS,
        "columns": len(names + actions),
        "megabytes": (folder / "log.csv").stat().st_size / 1e6,
        "seconds": seconds,
        "gigabytes": peak_gigabytes(),
    }


def in_c(rules, folder):
    ox.export(rules, folder / "rules.c")
    (folder / "driver.c").write_text(DRIVER)
    library = folder / f"{rules.size}.so"
    options = "-std=c99", "-O2", "-shared", "-fPIC"
    subprocess.run(["cc", *options, "rules.c", "driver.c", "-o", library], cwd=folder, check=True)

    def act(obs):
        actions = np.empty((len(obs), len(rules.spec.actions)), np.float32)
        arrays = (ctypes.c_void_p(array.ctypes.data) for array in (obs, actions))
        ctypes.CDLL(library).act_on_rows(*arrays, *obs.shape, actions.shape[1])
        return actions

    return act


def in_onnx_runtime(teacher):
    """The layers and the squash alone: the normaliser and the rescaling are left to its favour."""
    layers = teacher.network.layers
    after = [teacher.network.activation.title()] * (len(layers) - 1) + ["Tanh"]
    body = " ".join(
        f"y{i} = Gemm(x{i}, w{i}, b{i}) x{i + 1} = {then}(y{i})" for i, then in enumerate(after)
    )
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 13]> '
        f"teacher (float[N, F] x0) => (float[N, A] x{len(layers)}) {{ {body} }}"
    )
    for i, layer in enumerate(layers):
        for letter, array in zip("wb", map(np.asarray, layer), strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{letter}{i}"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def act(batches):
        for batch in batches:
            session.run(None, {"x0": batch})

    return act


def decisions(task, teachers, folder):
    env, teacher = task.load(teachers)
    obs, actions = visited(0, env, teacher, ROWS)
    student, bounds = ox.ObliqueTree(max_size=task.size), tuple(env.spec.action_bounds)
    rules = ox.simplify(ox.fit(jax.random.key(0), obs, actions, student, action_bounds=bounds))
    # In the order of an episode, the processor would predict most branches.
    obs = np.random.default_rng(0).permutation(obs)
    compiled, network = in_c(rules, folder), in_onnx_runtime(teacher)
    cases = {
        "c_ns": (compiled, obs),
        "single_ns": (network, np.split(obs, ROWS)),
        "batched_ns": (network, np.split(obs, ROWS // BATCH)),
    }
    return {"size": rules.size} | {
        name: statistics.median(timed(*case)[1] for _ in range(PASSES)) / ROWS * 1e9
        for name, case in cases.items()
    }


def main():
    teachers, tasks = teachers_folder(__doc__), named("Pendulum", "HalfCheetah")
    with tempfile.TemporaryDirectory() as folder:
        log = large_log(ox.teachers.load(teachers / "HalfCheetah-sac.npz"), Path(folder))
        times = {task.teacher: decisions(task, teachers, Path(folder)) for task in tasks}
    report.record("deployment", {"log": log, "decisions": times})
    return log["gigabytes"] > 4


if __name__ == "__main__":
    sys.exit(main())
