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
from orcaid_jax.imitation.method import Evidence

SPEC = spec_of(2, 1, (-2, 2))
STUDENT = ox.ObliqueTree(max_depth=3).checked(SPEC)
PAPER = ox.Paper(steps=1000, clusters=2, samples=400, noise=0.01, retries=2).checked()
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
        played = Round(policy, np.bool_(number), 0, np.float32(mean_return), 0, 0, 0, 0)
        states = Dataset(OBS, OBS[:, 1:] * np.float32(rare_action), np.ones(1000, np.float32))
        memory, lesson = plan(memory, Evidence(np.int32(number), played, states, data))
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
    ("max_size", "winner"),
    [
        (None, 3),  # the smallest that keeps the return and has at most twice the least error
        (60, 2),  # the most faithful that fits, although another beats the teacher
        (25, 4),
        (10, 5),
    ],
)
def test_the_default_recipe_chooses(max_size, winner):
    sizes = jnp.array([0, 100, 50, 40, 20, 10])
    returns = jnp.array([100.0, 100, 99.5, 120, 100, 30])
    errors = jnp.array([0, 0.10, 0.12, 0.15, 0.5, 0.11])
    history = Round(None, sizes > 0, sizes, returns, jnp.ones(6), errors, errors, sizes)
    assert ox.Orcaid().choose(None, history, 100.0, ox.ObliqueTree(max_size=max_size)) == winner
