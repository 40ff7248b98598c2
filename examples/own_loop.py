"""Step the distillation yourself, in a scan with live logging."""

import jax

import orcaid_jax as ox

env, teacher = ox.envs.make("gymnax:Pendulum-v1"), ox.teachers.load("pendulum")
student = ox.ObliqueTree(max_size=50, max_depth=3)
loop = ox.distiller(env, teacher, student, ox.Orcaid(rounds=12, steps=10_000))


def log(metrics):
    """Runs on the host after each round. Send the metrics to TensorBoard or W&B here."""
    print("round {round:2d}  size {size}  return {mean_return:8.1f}".format(**metrics))


def step(state, _):
    state, metrics = loop.step(state)
    jax.debug.callback(log, metrics)
    return state, metrics


@jax.jit
def train(key):
    state, curves = jax.lax.scan(step, loop.init(key), length=loop.rounds)
    return loop.result(state), curves


run, curves = train(jax.random.key(0))
print(f"round {run.chosen} won, with a fidelity of {curves['fidelity'][run.chosen]:.3f}")
rules = ox.simplify(run)
print(rules)
print(ox.evaluate(jax.random.key(1), env, rules, teacher=teacher))
