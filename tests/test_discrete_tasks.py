"""Discrete actions, masks and teams, against the simulators' own loops."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from doors import HostDoors, doors, pay
from sb3_contrib import MaskablePPO
from scipy import stats

import orcaid_jax as ox
from orcaid_jax.envs.rollout import rollout
from orcaid_jax.teachers.wrapping import wrap

KEY = jax.random.key(0)
KEYS = jax.random.split(KEY, 200)


def always(door):
    return lambda obs: jnp.eye(3)[door]


def best_legal(obs, legal):
    return jnp.where(legal, pay(obs), -9).argmax()


@pytest.mark.parametrize(
    "policy",
    [
        best_legal,
        lambda obs: pay(np.asarray(obs)),
        lambda obs, action_mask: jnp.where(action_mask, jax.nn.log_softmax(pay(obs)), -jnp.inf),
        lambda row: jnp.where(row[2:].reshape(3) > 0, pay(row), -9).argmax(),
    ],
    ids=["index", "numpy", "log-probabilities", "whole row"],
)
def test_each_form_of_teacher_makes_the_same_legal_choices(policy):
    report = ox.evaluate(KEY, doors(), policy, teacher=pay, episodes=10)
    assert (report.consistency, report.return_ratio) == (1, pytest.approx(1))


@pytest.mark.parametrize("teacher", [lambda obs: 0, lambda obs: 3, lambda obs: 0.5, lambda obs: -1])
def test_a_teachers_illegal_or_unknown_action_is_named(teacher):
    with pytest.raises(ox.OrcaidError, match=r"the teacher .* not legal"):
        ox.evaluate(KEY, doors(), pay, teacher=teacher, episodes=10)


def test_a_teacher_of_the_wrong_kind_or_width_is_named():
    with pytest.raises(ox.OrcaidError, match="an index or 3 scores"):
        ox.evaluate(KEY, doors(), lambda obs: obs[:2])
    with pytest.raises(ox.OrcaidError, match="with and without the flags"):
        ox.evaluate(KEY, doors(), lambda row: (row[-1] > 0.5) * 2)
    with pytest.raises(ox.OrcaidError, match="the action alone"):
        ox.evaluate(KEY, "gymnax:CartPole-v1", lambda obs: (1, 0.9))
    with pytest.raises(ox.OrcaidError, match="rounds must be"):
        ox.distill(KEY, doors(), pay, method=ox.Dagger(rounds=0))
    with jax.enable_x64(), pytest.raises(ox.OrcaidError, match="64-bit"):
        ox.envs.make("smax:3m")
    with pytest.raises(ox.OrcaidError, match="picks continuous actions"):
        ox.evaluate(KEY, "gymnax:MountainCar-v0", ox.teachers.load("mountain_car"))


def test_ties_go_to_the_first_legal_action():
    def first_legal(obs, legal):
        return legal.argmax()

    assert ox.evaluate(KEY, doors(), lambda obs: jnp.zeros(3), teacher=first_legal).consistency == 1


@pytest.mark.parametrize("xp", [jnp, np], ids=["device", "host"])
def test_the_dead_leave_no_rows_and_the_teacher_takes_its_share_of_steps(xp):
    env = doors(masked=False)
    policy, teacher = (wrap(env, lambda obs, d=d: xp.asarray(obs)[0] * 0 + d)[1] for d in (0, 1))
    episodes = rollout(KEYS, env, policy)
    assert episodes.alive.sum(axis=1).tolist() == [6 + 3] * 200
    assert np.abs(episodes.obs).max() <= 1
    np.testing.assert_allclose(episodes.returns, episodes.obs[..., 0].sum(axis=1), atol=1e-5)
    np.testing.assert_array_equal(episodes.wins, episodes.returns > 4)

    # The pay of each step is known for both, so a regression finds the teacher's share.
    mixed = rollout(KEYS, env, policy, teacher, 0.25).returns - episodes.returns
    whole = rollout(KEYS, env, policy, teacher, 1.0).returns - episodes.returns
    assert stats.linregress(whole, mixed).slope == pytest.approx(0.25, abs=0.07)


def test_the_report_has_wins_consistency_and_phi():
    env = doors()
    report = ox.evaluate(KEY, env, always(0), teacher=pay, episodes=400)
    figures, own, its = report.as_dict(), *map(np.float64, (report.returns, report.teacher_returns))
    assert figures["win_rate"] == np.mean(own > 4) < figures["teacher_win_rate"] == np.mean(its > 4)
    rate, z = figures["teacher_win_rate"], 1.959964
    radius = z * np.sqrt(rate * (1 - rate) / 400 + z**2 / 640_000)
    wilson = (rate + z**2 / 800 + np.array([-radius, radius])) / (1 + z**2 / 400)
    np.testing.assert_allclose(figures["teacher_win_rate_interval"], wilson, atol=1e-6)

    places = np.random.default_rng(0).uniform(-1, 1, (9000, 2))
    legal = np.arange(9000)[:, None] % 4 != np.arange(3)
    agree = np.mean(np.asarray(jax.vmap(best_legal)(places, legal)) == legal.argmax(axis=1))
    assert figures["consistency"] == pytest.approx(agree, abs=0.03)
    phi = (np.clip(own / its.mean(), 0, 1).mean() + figures["consistency"]) / 2
    assert figures["phi"] == pytest.approx(phi, abs=1e-6)
    assert all(word in str(report) for word in ("win rate", "consistency", "combined score"))
    assert "teacher_win_rate" not in ox.evaluate(KEY, env, pay, episodes=400).as_dict()


@pytest.mark.parametrize("mask_in", ["obs", "info", "method"])
def test_a_gymnasium_mask_is_found_and_obeyed(mask_in):
    env = ox.envs.make(HostDoors(mask_in), feature_names=["u", "v"], action_names=list("abc"))
    assert env.spec.feature_names == ("u", "v", "can_a", "can_b", "can_c")
    teacher = (lambda obs: pay(obs["place"])) if mask_in == "obs" else pay
    report = ox.evaluate(KEY, env, always(0), teacher=teacher, episodes=20)
    assert report.teacher_return > report.mean_return + 0.5
    with pytest.raises(ox.OrcaidError, match="no legal action"):
        ox.evaluate(KEY, HostDoors(mask_in, shut=3), teacher)
    with pytest.raises(ox.OrcaidError, match="cannot be excluded"):
        ox.envs.make(env, exclude=["can_a"])


def test_a_maskable_ppo_agent_gives_its_own_actions():
    model = MaskablePPO("MlpPolicy", HostDoors("method"), seed=0)

    def predict(obs, legal):
        return model.predict(obs, action_masks=np.asarray(legal), deterministic=True)[0]

    assert (
        ox.evaluate(KEY, HostDoors("method"), model, teacher=predict, episodes=20).consistency == 1
    )


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1"])
def test_gymnax_and_gymnasium_agree_on_names_and_returns(name):
    def pump(obs):
        return (obs[-1] + 5 * obs[-2] * (name == "CartPole-v1") > 0) * (len(specs[0].actions) - 1)

    envs = [ox.envs.make(f"{library}:{name}") for library in ("gymnax", "gymnasium")]
    specs = [env.spec for env in envs]
    assert specs[0].action_names == specs[1].action_names != ("a0", "a1", "a2")
    assert specs[0].feature_names == specs[1].feature_names
    first, second = (ox.evaluate(KEY, env, pump, episodes=32).returns for env in envs)
    assert np.median(first) == pytest.approx(np.median(second), rel=0.2)


def test_other_action_spaces_are_refused_and_landers_are_told_apart():
    for space in gymnasium.spaces.Discrete(3, start=1), gymnasium.spaces.MultiDiscrete([2, 2]):
        simulator = HostDoors("info")
        simulator.action_space = space
        with pytest.raises(ox.OrcaidError, match="only continuous actions"):
            ox.envs.make(simulator)
    landers = (ox.envs.make("gymnasium:LunarLander-v3", continuous=c) for c in (False, True))
    assert [env.spec.action_names[0] for env in landers] == ["no_engine", "main_engine"]


@pytest.mark.slow
def test_smax_gives_the_returns_wins_and_names_of_its_own_loop():
    env, teacher = ox.envs.make("smax:3m"), ox.teachers.load("smax-3m")
    game, names = env.simulator, env.spec.feature_names
    episodes = rollout(KEYS[:4], env, wrap(env, teacher)[1])
    for key, total, won, alive in zip(
        KEYS, episodes.returns, episodes.wins, episodes.alive, strict=False
    ):
        key, reset_key = jax.random.split(key)
        (obs, state), rewards, decisions, ends = game.reset(reset_key), [], 0, {"__all__": False}
        while not ends["__all__"]:
            legal, (key, step_key) = game.get_avail_actions(state), jax.random.split(key)
            actions = {name: teacher(obs[name], legal[name]) for name in game.agents}
            decisions += int(state.state.unit_alive[:3].sum())
            obs, state, reward, ends, _ = game.step_env(step_key, state, actions)
            rewards.append(float(reward["ally_0"]))
        assert (alive.sum(), float(total)) == (decisions, pytest.approx(sum(rewards), abs=1e-5))
        assert won == (rewards[-1] >= 1)  # the bonus

    rows = np.asarray(episodes.obs[episodes.alive])
    columns = dict(zip(names, rows.T, strict=True))
    assert (columns["own.is_marine"] == 1).all() and (columns["own.health"] > 0).all()
    attackable = columns["can_attack_enemy1"] == 1
    assert (columns["enemy1.health"][attackable] > 0).all()
    distance = np.hypot(columns["enemy1.dx"], columns["enemy1.dy"])
    assert distance[attackable].max() < distance[~attackable & (distance > 0)].min() + 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "floor"),
    [("3m", 0.85), ("2s_vs_1sc", 0.85), pytest.param("8m", 0.75, marks=pytest.mark.slow)],
)
def test_the_bundled_smax_teachers_win(name, floor):
    teacher = ox.teachers.load(f"smax-{name}")
    assert ox.evaluate(KEY, f"smax:{name}", teacher, episodes=300).win_rate >= floor
