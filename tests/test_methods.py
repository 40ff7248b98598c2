"""The methods' decisions, on scripted rounds."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import spec_of

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.run import Round
from orcaid_jax.imitation import aggregation, loop
from orcaid_jax.imitation.method import Evidence

SPEC = spec_of(2, 1, (-2, 2))
STUDENT = ox.ObliqueTree(max_depth=3).checked(SPEC)
PAPER = ox.Paper(steps=1000, clusters=2, samples=400, noise=0.01, retries=2).checked()
BLANK = Round(*[None] * len(Round._fields))
RNG = np.random.default_rng(0)
# A crowded spot with the flag off, and a rare one with it on.
OBS = np.float32(np.repeat([[0, 0], [100, 1]], [950, 50], axis=0))
OBS[:, 0] += RNG.normal(size=1000) * 0.1
plan = jax.jit(lambda memory, evidence: PAPER.plan(jax.random.key(0), memory, evidence, STUDENT))


def paper_lessons(script):
    """The student always acts 0. Each entry is its return, and the rare spot's teacher action."""
    blank = STUDENT.blank(SPEC)
    memory, data, lessons = PAPER.start(blank), Dataset.empty(PAPER.capacity(STUDENT), SPEC), []
    for number, (mean_return, rare_action) in enumerate([(0, 0), *script]):
        policy = replace(blank, shares=blank.shares + number)  # marks whose model this is
        played = BLANK._replace(
            policy=policy, played=np.bool_(number), mean_return=np.float32(mean_return)
        )
        states = Dataset(OBS, OBS[:, 1:] * np.float32(rare_action), np.ones(1000, np.float32))
        memory, lesson = plan(memory, Evidence(np.int32(number), played, states, data, False))
        data = lesson.data.append(lesson.queries)
        lessons.append((lesson, int(data.count)))
    return lessons, int(memory.kept.number)


def test_algorithm_2_keeps_reverts_and_deepens():
    # The filter's bound is half the range, 2, on a squared distance: 1.5 passes and 1.4 does not.
    script = [(10, 1.5), (12, 1.5), (11, 1.5), (5, 1.4), (6, 2), (6, 2), (7, 2)]
    lessons, winner = paper_lessons(script)
    summary = [(int(x.stage.depth), rows, int(x.start.shares[0])) for x, rows in lessons]
    assert summary[:-1] == [
        (1, 400, 0),
        (1, 500, 1),  # strays, so retry
        (1, 600, 2),  # better: keep, and retry again
        (2, 500, 2),  # worse: back to the last model and its data, one level deeper
        (3, 500, 4),  # a new depth is kept whatever its return; nothing strays
        (3, 600, 5),
        (3, 700, 6),  # an equal return is kept
    ]
    assert [bool(lesson.finished) for lesson, _ in lessons] == [False] * 7 + [True]
    assert all(lesson.stage.keep == lesson.stage.depth - 1 for lesson, _ in lessons[:-1])
    assert winner == 7


def test_resampling_evens_out_crowding_and_leaves_binary_features_alone():
    (first, _), (retry, _) = paper_lessons([(0, 2)])[0]
    position, flag = np.asarray(first.queries.obs).T
    assert set(flag) == {0, 1}
    assert flag.mean() == pytest.approx(0.5, abs=0.08)
    assert position[flag == 1].std() == pytest.approx(1, rel=0.2)  # 1% of the range
    assert (retry.queries.obs[:, 1] == 1).all(), "only states that stray are resampled"


@pytest.mark.parametrize(
    ("max_size", "teacher_return", "winner"),
    [
        (100, 100, 1),  # the most faithful that keeps the return, although another beats it
        (None, 100, 3),  # the smallest that keeps the return and most of the best fidelity
        (100, 200, 3),  # none keeps the return, so the best wins
        (None, 200, 3),
        (None, 30, 5),
    ],
)
def test_the_default_recipe_chooses(max_size, teacher_return, winner):
    sizes = jnp.array([0, 100, 50, 40, 20, 10])
    errors = jnp.array([1, 0.10, 0.12, 0.15, 0.5, 0.11])
    history = BLANK._replace(
        played=sizes > 0,
        size=sizes,
        mean_return=jnp.array([999, 100, 99.5, 120, 100, 30]),
        teacher_return=jnp.full(6, teacher_return),
        standard_error=jnp.ones(6),
        error_on_teacher_states=errors,
        error_on_own_states=errors,
        fidelity=1 - errors,
    )
    assert ox.Orcaid().choose(None, history, ox.ObliqueTree(max_size=max_size)) == winner


def test_when_every_replay_fails_a_model_that_keeps_the_return_still_wins():
    sizes = jnp.array([0, 90, 80, 50, 40, 30, 20, 10])
    blanks = jax.tree.map(lambda x: jnp.stack([x] * 8), STUDENT.blank(SPEC))
    failed, ones = (sizes > 0) & (sizes <= 50), jnp.ones(8)
    history = Round(blanks, sizes > 0, failed, sizes, 100.0 - 9 * failed, 100 * ones, *[ones] * 5)
    state = loop._start(ox.envs.make("gymnax:Pendulum-v1"), STUDENT, ox.Orcaid(steps=8))
    run = loop._conclude(STUDENT, ox.Orcaid(), state._replace(history=history))
    assert (sizes[run.chosen], run.keeps_return) == (80, True)


def test_the_teachers_states_stay_while_old_and_lost_ones_of_students_go():
    def visited(values):
        """The first feature says whose state this is."""
        obs = np.float32(np.column_stack([values, np.zeros(40)]))
        return Dataset(obs, obs[:, :1], np.ones(40, np.float32))

    teachers = visited(np.linspace(-100, 0, 40))
    habitat = aggregation.Habitat.of(teachers, SPEC)
    data = Dataset.empty(aggregation.capacity(40), SPEC)
    for states in [teachers, *(visited([number, 51] * 20) for number in range(1, 13))]:
        states = habitat.without_lost(states, False)
        data, queries = aggregation.aggregate(jax.random.key(0), data, states, habitat, 0, SPEC)
        data = data.append(queries)
    assert data.count == len(data.weight)
    np.testing.assert_array_equal(data.obs[:40], teachers.obs)
    assert data.obs[40:, 0].tolist() == np.repeat(np.arange(5, 13), 10).tolist()
    falling = habitat.without_lost(visited([9, 11] * 20), True)
    assert falling.weight.tolist() == [1, 0] * 20
