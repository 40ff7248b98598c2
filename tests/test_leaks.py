"""Columns that leak get no weight, real features keep theirs, and limits are true limits."""

import numpy as np
import pandas as pd
import pytest
from leaky_logs import CLOCKS, LAYOUTS, POLICIES, ROW, SIGNALS, N, ages, beside, played, wander

import orcaid_jax as ox
from orcaid_jax.logs.log import read_log


@pytest.fixture
def rng():
    return np.random.default_rng(100)


def ignored(frame, **options):
    return set(read_log(frame, "u", **options).ignored)


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_clock_is_found_without_its_name_and_keeps_its_digits(kind, rng):
    frame = beside(rng, CLOCKS[kind](rng))
    log = read_log(frame, "u")
    assert list(log.ignored) == ["c"]
    np.testing.assert_array_equal(log.obs, frame[["p", "c", "q"]])


@pytest.mark.parametrize("kind", SIGNALS)
def test_a_signal_that_the_action_follows_is_kept(kind, rng):
    assert not ignored(beside(rng, SIGNALS[kind](rng), gain=0.4))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("task", "noise"), list(zip(POLICIES, [0, 0.3, 0.3, 0], strict=True)))
def test_rollouts_lose_their_leaks_and_nothing_else(layout, task, noise):
    frame, leaks = played(layout, task, noise, seed=100)
    assert ignored(frame) == set(leaks)


def test_environments_that_take_turns_hide_no_leak():
    frames = [played("transitions", "Pendulum-v1", 0.3, seed) for seed in (100, 101, 102)]
    turns = pd.concat(frame.assign(e=i) for i, (frame, _) in enumerate(frames)).sort_index(
        kind="stable"
    )
    assert ignored(turns) == {"e", *frames[0][1]}


def test_names_tell_the_leaks_of_shuffled_rows():
    frame, _ = played("transitions", "Pendulum-v1", 0.3, seed=100)
    leaks = {"k": "Step", "g": "reward", "f": "isDone"} | {f"q{i}": f"next_p{i}" for i in range(3)}
    assert ignored(frame.rename(columns=leaks).sample(frac=1, random_state=0)) == {*leaks.values()}


def test_a_cost_of_the_action_and_its_sums_are_found(rng):
    frame = beside(rng, wander(rng))
    cost, episode = -(frame.p**2) - 0.1 * frame.u**2, ages(rng)[1]
    frame = frame.assign(
        g=cost, h=cost.groupby(episode).cumsum(), i=cost[::-1].groupby(episode[::-1]).cumsum()
    )
    assert ignored(frame) == {"g", "h", "i"}


@pytest.mark.parametrize(
    "name", ["return_temp", "time_gap", "prev_reward", "next_stop", "T", "step_size", "r"]
)
def test_a_name_that_only_sounds_like_a_leak_is_kept(name, rng):
    assert not ignored(beside(rng, wander(rng), gain=0.4).rename(columns={"c": name}))


def test_an_alarm_whose_answer_jolts_the_state_is_no_end_flag(rng):
    alarm, speed, rows = rng.random(N) < 0.02, 0.0, []
    for raised in alarm:
        rows.append((speed, raised, u := -8 if raised else -0.2 * speed))
        speed += u + 0.2 * rng.normal()
    assert not ignored(pd.DataFrame(rows, columns=["speed", "f", "u"]))


def test_a_sweep_keeps_its_features_and_a_named_clock_alone_is_refused():
    p, q = ROW // 50, ROW % 50
    assert not ignored(pd.DataFrame({"p": ROW, "u": np.abs(ROW - 700)}))
    assert ignored(pd.DataFrame({"time": ROW, "p": p, "q": q, "u": p * q})) == {"time"}
    with pytest.raises(ox.OrcaidError, match=r"'time' is a clock.*--include"):
        ignored(pd.DataFrame({"time": ROW, "u": ROW}))


def test_include_overrides_and_takes_only_features(rng):
    frame = beside(rng, ROW).assign(episode=[f"ep{i // 500}" for i in ROW])
    assert ignored(frame, include=["C"]) == {f"episode=ep{i}" for i in range(3)}
    assert ignored(frame, include="episode") == {"c"}
    for name, cause in [("d", "no column 'd'"), ("u", "cannot be included")]:
        with pytest.raises(ox.OrcaidError, match=cause):
            ignored(frame, include=[name])


DECAY, INF = np.exp(-(ROW % 100) / 5), np.inf
STEP = 5 * np.exp(-ROW / 200)


@pytest.mark.parametrize(
    ("make", "bounds"),
    [
        (lambda x: (x, np.clip(x, -0.7, 0.5)), (-0.7, 0.5)),
        (lambda x: (x, np.clip(30 * x, -1, 1)), (-1, 1)),
        (lambda x: (x, np.minimum(np.where(x > 0, x, 0.2 * x), 0.5)), (-INF, 0.5)),
        (lambda x: (STEP, np.minimum(STEP, 2)), (-INF, 2)),
        (lambda x: (x, np.where(abs(ROW - 700) < 100, 9, x)), (-INF, INF)),
        (lambda x: (x, np.where(abs(ROW - 700) < 100, x.max(), x)), (-INF, INF)),
        (lambda x: (x, np.where(ROW % 200 < 30, 9, x)), (-INF, INF)),
        (lambda x: (ROW // 100 % 3, ROW // 100 % 3 * 2.0), (-INF, INF)),
        (lambda x: (np.minimum(ROW, 900), np.minimum(ROW, 900) / 9), (-INF, INF)),
        (lambda x: (DECAY.round(3), 2 * DECAY.round(3)), (-INF, INF)),
    ],
    ids=[
        "clip",
        "high gain",
        "kink",
        "once",
        "held",
        "held at the top",
        "held often",
        "levels",
        "ramp and hold",
        "at rest",
    ],
)
def test_only_clipping_is_a_limit(make, bounds, rng):
    x, u = make(wander(rng))
    log = read_log(pd.DataFrame({"x": x, "y": rng.normal(size=N), "u": u}), "u")
    assert tuple(np.ravel(log.saturation)) == bounds


def test_a_magnitude_and_the_axes_of_a_grid_are_kept(rng):
    sign, size = rng.choice([-1, 1], N), rng.random(N)
    assert not ignored(pd.DataFrame({"p": sign, "q": size, "u": sign * size}))
    p, q = ROW // 50 / 15 - 1, ROW % 50 / 25 - 1
    assert not ignored(pd.DataFrame({"p": p, "q": q, "c": size, "u": np.where(p > 0, q, -q)}))


def test_the_pendulums_reward_is_found_from_its_values():
    frame, _ = played("transitions", "Pendulum-v1", 0.3, seed=100)
    assert ignored(frame[["p0", "p1", "p2", "g", "u"]]) == {"g"}


def test_a_state_that_settles_from_one_side_is_no_cost(rng):
    p = -DECAY * np.repeat(1 + rng.random(15), 100) + 1e-3 * rng.normal(size=N)
    assert not ignored(pd.DataFrame({"p": p, "q": rng.normal(size=N), "u": -2 * p}))


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
@pytest.mark.parametrize("order", [ROW[::-1], np.random.default_rng(0).permutation(N)])
def test_transitions_in_another_order_lose_the_next_state_and_keep_the_present(task, order):
    frame, leaks = played("transitions", task, 0.3, seed=100)
    frame = frame.drop(columns=["k", "f"]).assign(f=frame.f)
    assert ignored(frame.iloc[order]) == set(leaks) - {"k"}
    assert not ignored(played("plain", task, 0.3, seed=100)[0].iloc[order])


def test_the_step_to_the_next_state_is_a_leak_and_the_last_step_is_none():
    frame, _ = played("plain", "Pendulum-v1", 0.3, seed=100)
    assert ignored(frame.assign(c=-frame.p2.diff(-1))[:-1]) == {"c"}
    assert not ignored(frame.assign(c=frame.p2.diff())[1:])


def test_a_held_setting_is_no_sum_of_a_sparse_reward(rng):
    frame = beside(rng, SIGNALS["gear"](rng) + 20.0, gain=0.4)
    assert ignored(frame.assign(reward=1.0 * (rng.random(N) < 0.1))) == {"reward"}


@pytest.mark.parametrize("column", ["p", "c", "k", "u"])
def test_a_lone_wild_cell_changes_no_leak_and_no_limit(column, rng):
    frame = beside(rng, SIGNALS["staircase"](rng), gain=0.4).assign(k=1.0 * ages(rng)[0])
    frame["u"] = frame.u.clip(-1, 1.5)
    frame.loc[700, column] = 99999
    log = read_log(frame, "u")
    assert (list(log.ignored), *np.ravel(log.saturation)) == (["k"], -1, 1.5)
    assert max(log.obs.max(), log.actions.max()) == 99999
