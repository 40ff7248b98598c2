"""Plants from functions and from subclasses of `Env`, against loops in NumPy."""

import dataclasses
import functools
import math
import re
import runpy
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exporters import in_c
from support import compilations

import orcaid_jax as ox
from orcaid_jax.cli import main

KEY, HORIZON = jax.random.key(0), 6


def cart_return(mass=2.0):
    """A cart starts at rest at 1, under the force -x - v, and pays x²."""
    x, v, total = 1.0, 0.0, 0.0
    for _ in range(HORIZON):
        x, v = x + v / 2, v + np.clip(-x - v, -0.8, 0.8) / mass
        total -= x**2
    return pytest.approx(total, rel=1e-5)


def returned(env, policy=lambda obs: -obs[0] - obs[1]):
    return ox.evaluate(KEY, env, policy, episodes=2).mean_return


def plant(reset=lambda key: (1, 0), step=None, **options):
    options = {"action_bounds": (-0.8, 0.8), "horizon": HORIZON} | options
    return ox.envs.from_functions(reset, step or pair_step, **options)


def pair_step(key, state, force, mass=2.0):
    x, v = state[0] + state[1] / 2, state[1] + force / mass
    return (x, v), -(x**2), False


def stacking_step(key, state, force):  # works only if the force is a number
    state = jnp.array([state[0] + state[1] / 2, state[1] + force / 2])
    return state, -(state[0] ** 2), 0.0


def matrix_step(key, state, force):  # works only if it is an array
    state = np.array([[1, 0.5], [0, 1]]) @ state + np.array([[0], [0.5]]) @ force
    return state, -(state[:1] ** 2), jnp.zeros(1, bool)


def dict_step(key, state, force):
    (x, v), reward, _ = pair_step(key, (state["x"], state["v"]), force[0])
    return {"v": v, "x": x, "t": state["t"] + 1}, reward, state["t"] + 1 == HORIZON


class Cart(NamedTuple):
    x: float
    v: float


@ox.pytree
class CartClass:
    x: float
    v: float


def cart_step(key, cart, force):
    state, *outcome = pair_step(key, (cart.x, cart.v), force)
    return type(cart)(*state), *outcome


def numpy_step(key, state, force):
    force = math.copysign(abs(force), force) if force else 0.0
    return np.array([state[0] + state[1] / 2, state[1] + force / 2]), *pair_step(key, state, 0)[1:]


@pytest.mark.parametrize(
    ("reset", "step", "options"),
    [
        (lambda key: (1, 0), pair_step, {}),
        (lambda key: [1.0, 0], pair_step, {"observe": lambda s: jnp.array([s[0], s[1]])}),
        (lambda key: jnp.array([1, 0]), stacking_step, {}),
        (lambda key: np.array([1.0, 0]), jax.jit(matrix_step), {}),
        (
            lambda key: {"x": 1, "v": 0, "t": 0},
            dict_step,
            {"observe": lambda s: [s["x"], s["v"]], "horizon": 50},
        ),
        (lambda key: np.array([1, 0]), numpy_step, {"on_host": True}),
    ],
    ids=["ints", "list", "scalar action", "matrices", "dict", "host"],
)
def test_each_way_to_write_a_cart_gives_its_return(reset, step, options):
    env = plant(reset, step, **options)
    assert returned(env) == cart_return()
    assert ("on_host" in (env.host_reason or "")) == ("on_host" in options)


def test_entries_name_the_features_and_reach_the_teacher_as_they_were_written():
    for kind in Cart, CartClass:
        env = plant(lambda key, kind=kind: kind(1, 0), cart_step)
        assert env.spec.feature_names == ("x", "v")
        assert returned(env, lambda cart: -cart.x - cart.v) == cart_return()
    for names in None, ["t", "x", "v"]:
        env = plant(lambda key: {"x": 1, "v": 0, "t": 7}, dict_step, feature_names=names)
        seen = dict(zip(env.spec.feature_names, env.reset(KEY)[1].tolist(), strict=True))
        assert list(seen) == (names or ["x", "v", "t"]) and seen == {"x": 1, "v": 0, "t": 7}


def test_a_discrete_action_is_an_index_and_each_step_has_its_own_key():
    def step(key, state, choice):
        return jax.random.normal(key), jnp.array([5, 7, 11])[choice], False

    env = plant(lambda key: 0, step, action_bounds=None, choices=3, action_names=list("abc"))
    assert returned(env, lambda obs: 1) == 7 * HORIZON
    first = env.step(env.reset(jax.random.PRNGKey(0))[0], 0)
    assert first.obs != env.step(first.state, 0).obs


def with_mass(mass):
    return plant(
        lambda key, params: (1, 0),
        lambda key, state, force, params: pair_step(key, state, force, params["mass"]),
        params={"mass": mass, "name": "cart"},
    )


def test_new_params_compile_nothing():
    assert returned(with_mass(2.0)) == cart_return(2)
    masses = 3.0, np.float64(4), np.float32(5)
    with compilations() as seen:
        totals = [float(returned(with_mass(mass))) for mass in masses]
    assert not seen and totals == [cart_return(mass) for mass in masses]


def test_params_and_closures_can_be_mapped_over():
    def both(mass):
        closure = plant(step=functools.partial(pair_step, mass=mass))
        return returned(with_mass(mass)), returned(closure)

    for totals in jax.jit(jax.vmap(both))(jnp.array([2.0, 5.0])):
        assert totals.tolist() == [cart_return(2), cart_return(5)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *(plant_of(m) for m in (2.0, 5.0)))
    assert jax.vmap(returned)(stacked).tolist() == [cart_return(2), cart_return(5)]


def plant_of(mass):
    return plant(lambda key, mass: (1, 0), params=mass)


def test_a_closure_that_has_changed_runs_as_it_is_now():
    table = np.array([2.0])
    env = ox.envs.make(plant(step=lambda *now: pair_step(*now, table[0])), horizon=HORIZON)
    for table[0] in 2, 5:
        assert returned(env) == cart_return(table[0])


class Plain(ox.envs.Env):
    def __init__(self, mass=2.0):
        self.mass, self.horizon, self.action_bounds, self.task = mass, HORIZON, (-0.8, 0.8), "own"

    def reset(self, key):
        return (1, 0), [1, 0]

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, state, action):
        state, reward, done = pair_step(None, state, action[0], self.mass)
        return state, state, reward, done


@dataclasses.dataclass
class Data(Plain):
    mass: float = 2.0
    horizon, action_bounds = HORIZON, (-0.8, 0.8)
    step = Plain.step.__wrapped__


class Around(ox.envs.Env):
    def __init__(self):
        self.inner = plant()
        super().__init__(self.inner.spec, horizon=HORIZON)

    def reset(self, key):
        return self.inner.reset(key)

    def step(self, state, action):
        return self.inner.step(state, action)


@pytest.mark.parametrize("kind", [Plain, Data])
def test_a_subclass_runs_with_its_attributes_as_they_are_now(kind):
    cart = kind()
    made = ox.envs.make(cart)
    for cart.mass in 2.0, 5.0:
        assert [returned(cart), returned(made)] == [cart_return(cart.mass)] * 2


def test_a_subclass_can_wrap_another_environment():
    assert returned(Around()) == cart_return()


def test_a_team_has_its_deaths_and_wins():
    class Pair(ox.envs.Env):
        horizon, choices, agents = 3, 2, 2

        def reset(self, key):
            return 0, jnp.zeros((2, 1))

        def step(self, time, actions):
            return time + 1, jnp.zeros((2, 1)), actions.sum(), False

        def alive(self, time):
            return jnp.array([True, time < 1])

        def won(self, time):
            return time == 3

    report = ox.evaluate(KEY, Pair(), lambda obs: 1, episodes=2)
    assert (report.mean_return, report.win_rate) == (4, 1)


def subclass(**members):
    return lambda: ox.envs.make(type("Cart", (Plain,), members)())


def counts(self, state, action):
    self.time += 1
    return state, state, 0.0, self.time == 3


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: plant(lambda: 0), r"called as reset\(key\), but it takes \(\)"),
        (lambda: plant(step=lambda s, a: 0), r"step\(key, state, action\), but it takes \(s, a\)"),
        (lambda: plant(params=1.0), r"reset\(key, params\)"),
        (lambda: plant(observe=3), "observe must be a function"),
        (lambda: plant(horizon=None), "needs horizon="),
        (lambda: plant(horizon=2.5), "horizon must be a whole number"),
        (lambda: plant(choices=2), "either action_bounds"),
        (lambda: plant(action_bounds=1.0), r"bounds must be \(low, high\)"),
        (lambda: plant(feature_names=["x"]), "2 feature names"),
        (lambda: plant(step=lambda k, s, a: (s, s, 0, False)), r"reward, done\), not 4 values"),
        (lambda: plant(step=lambda k, s, a: (s, jnp.ones(2), 0)), r"its reward, not shape \(2,\)"),
        (lambda: plant(step=lambda k, s, a: (s, 0, None)), "as its done, not None"),
        (lambda: plant(step=lambda k, s, a: (s, False, 1.0)), "reward before done"),
        (lambda: plant(step=lambda k, s, a: ((*s, 0), 0, 0)), r"state\[2\] is missing after reset"),
        (lambda: plant(step=lambda k, s, a: (s, a[1], 0)), r"out of bounds.*shape \(1,\)"),
        (lambda: plant(step=lambda k, s, a: (s, 1 if a > 0 else 0, 0)), "jnp.where.*on_host=True"),
        (lambda: plant(step=numpy_step), r"own_plant.py:\d+.*on_host=True"),
        (lambda: plant(lambda key: (np.random.rand(), 0)), "draws random numbers"),
        (lambda: plant(lambda key: (key, 0)), "give observe="),
        (lambda: plant(lambda key: None), "observation is None"),
        (lambda: plant(lambda key: object(), observe=lambda s: 0), "state holds a object"),
        (lambda: ox.envs.make(Plain), r"as in Plain\(\)"),
        (subclass(__init__=lambda self: None), "give Cart a horizon"),
        (subclass(reset=lambda self, key: jnp.zeros(2)), r"\(state, obs\), not one array"),
        (subclass(step=lambda self, key, state, action: 0), r"as step\(state, action\)"),
        (subclass(step=lambda self, s, a: (s, 0, 0)), "state, obs, reward, done"),
        (
            subclass(reset=lambda self, key: setattr(self, "time", 0) or (0, 0), step=counts),
            "keeps values in Python",
        ),
    ],
)
def test_a_mistake_is_named_at_once(build, cause):
    with pytest.raises(ox.OrcaidError, match=cause):
        build()


def test_the_fault_is_reported_and_not_the_shape_of_the_action():
    def step(key, state, force):
        state = jnp.array([state[0], state[1] + force])
        return state, {}["reward"], False

    with pytest.raises(ox.OrcaidError, match="KeyError"):
        plant(lambda key: jnp.zeros(2), step)


def teacher(obs):
    return -obs[0] - obs[1]


def numpy_cart():
    return plant(lambda key: np.array([1, 0]), numpy_step, on_host=True)


@pytest.mark.slow
@pytest.mark.parametrize("build", [Plain, numpy_cart])
def test_the_tools_take_a_plant(build, tmp_path):
    env, student = build(), ox.AxisTree(max_depth=1)
    method = ox.Dagger(rounds=1, samples=12, episodes=2)
    runs = ox.sweep(KEY, env, teacher, student, method, checkpoint=tmp_path)
    rules = ox.simplify(runs[0])
    assert runs[0].teacher_return == cart_return()
    assert (ox.distiller(env, teacher, student, method).host_reason is None) == (build is Plain)
    assert "x1" in ox.explore(rules, env=env, episodes=1).html
    if build is Plain:
        tuned = ox.finetune(KEY, env, rules, generations=2, population=4, episodes=2)
        assert returned(env, tuned.rules) >= returned(env, rules)


@pytest.mark.slow
def test_the_example_gives_c_code_that_follows_the_teacher(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = Path(__file__).parents[1] / "examples"
    names = runpy.run_path(str(examples / "own_plant.py"), run_name="__main__")
    ratios = re.findall(r"return ratio +([\d.]+)%", capsys.readouterr().out)
    assert len(ratios) == 2 and min(map(float, ratios)) > 97
    force = in_c(names["rules"], tmp_path)([[28, 19.5]])[1].item()
    assert force == pytest.approx(names["teacher"]({"gap": 28, "speed": 19.5}), abs=150)
    assert (tmp_path / "cruise.c").read_text() == (tmp_path / "policy.c").read_text()

    ox.save(names["rules"], "rules.json")
    monkeypatch.syspath_prepend(examples)
    main(["evaluate", "rules.json", "--env", "own_plant:make", "--env-arg", "mass=2000.0"])
    assert 120 < float(re.search(r"return +([\d.]+)", capsys.readouterr().out)[1]) < 135


@pytest.mark.slow
def test_the_plants_in_the_docs_run():
    page = (Path(__file__).parents[1] / "docs" / "environments.md").read_text()
    functions, _, subclass, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for code in functions, subclass:
        exec(code, names := {"jax": jax, "jnp": jnp, "ox": ox})
        assert -40 < names["report"].mean_return < 0
