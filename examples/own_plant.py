"""Distil a hand-written cruise control on a plant of two functions, and export it to C."""

import jax
import jax.numpy as jnp

import orcaid_jax as ox

DT, LEAD_SPEED = 0.2, 20.0  # s, m/s


def reset(key, car):
    gap, speed = jax.random.uniform(key, (2,))
    return {"gap": 15 + 50 * gap, "speed": 14 + 10 * speed}


def step(key, state, force, car):
    push = force - car["drag"] * state["speed"] ** 2 + 200 * jax.random.normal(key)
    speed = state["speed"] + DT * push / car["mass"]
    gap = state["gap"] + DT * (LEAD_SPEED - speed)
    return {"gap": gap, "speed": speed}, jnp.exp(-jnp.abs(gap - 30) / 10), gap < 2


def teacher(obs):
    """Closes a long gap gently, and opens a short one firmly."""
    error = obs["gap"] - 30
    wanted = LEAD_SPEED + jnp.where(error > 0, 4 * jnp.tanh(error / 12), error / 2)
    return 0.4 * obs["speed"] ** 2 + 1200 * (wanted - obs["speed"])


def make(mass=1400.0):
    """Also for the shell: orcaid distill --env own_plant:make --teacher own_plant:teacher ..."""
    return ox.envs.from_functions(
        reset,
        step,
        action_bounds=(-6000, 3000),
        horizon=150,
        action_names=["force"],
        params={"mass": mass, "drag": 0.4},
    )


if __name__ == "__main__":
    key = jax.random.key(0)
    student, method = ox.ObliqueTree(max_depth=2, refine_steps=0), ox.Orcaid(rounds=3, steps=2000)
    rules = ox.simplify(ox.distill(key, make(), teacher, student, method))
    print(rules)
    for mass in 1400.0, 2000.0:  # the second car compiles nothing
        print(f"\n{mass:.0f} kg", ox.evaluate(key, make(mass), rules, teacher=teacher), sep="\n")
    ox.export(rules, "cruise.c")
