"""The methods' decisions, on scripted rounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import choice_spec, spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax.core.dataset import Dataset
from orcaid_jax.core.run import Round
from orcaid_jax.loop import distiller as loop
from orcaid_jax.loop.collect import Visit
from orcaid_jax.loop.method import Evidence
from orcaid_jax.methods import aggregation
from orcaid_jax.methods.fipe import compete

SPEC = spec_of(2, 1, (-2, 2))
STUDENT = ox.ObliqueTree(max_depth=3).checked(SPEC)
PAPER = ox.Paper(steps=1000, clusters=2, samples=400, noise=0.01, retries=2).checked(SPEC)
BLANK = Round(*[None] * len(Round._fields))
UNSEEN = Visit(*[None] * len(Visit._fields))
RNG = np.random.default_rng(0)
# A crowded spot with the flag off, and a rare one with it on.
OBS = np.float32(np.repeat([[0, 0], [100, 1]], [950, 50], axis=0))
OBS[:, 0] += RNG.normal(size=1000) * 0.1
plan = jax.jit(lambda memory, evidence: PAPER.plan(jax.random.key(0), memory, evidence, STUDENT))


def paper_lessons(script):
    """The student always acts 0. Each entry is its return, and the rare spot's teacher action."""
    blank = STUDENT.blank(SPEC)
    memory, data, lessons = PAPER.start(SPEC), Dataset.empty(PAPER.capacity(STUDENT), SPEC), []
    for number, (mean_return, rare_action) in enumerate([(0, 0), *script]):
        played = BLANK._replace(
            policy=blank,
            played=np.bool_(number and mean_return > -np.inf),
            mean_return=np.float32(mean_return),
        )
        states = Dataset(OBS, OBS[:, 1:] * np.float32(rare_action), np.ones(1000, np.float32))
        evidence = Evidence(
            np.int32(number), played, UNSEEN._replace(states=states), None, data, None, None
        )
        memory, lesson = plan(memory, evidence)
        data = lesson.data.append(lesson.queries)
        lessons.append((lesson, int(data.count)))
    return lessons, int(PAPER.choose(memory, None, STUDENT))


def test_algorithm_2_keeps_reverts_and_deepens():
    # The filter's bound is half the range, 2, on a squared distance: 1.5 passes and 1.4 does not.
    script = [(10, 1.5), (12, 1.5), (11, 1.5), (5, 1.4), (6, 2), (6, 2), (7, 2)]
    lessons, winner = paper_lessons(script)
    summary = [(int(x.stage.depth), rows, int(x.start)) for x, rows in lessons]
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


def test_algorithm_2_learns_from_a_model_that_diverged_and_never_returns_it():
    lessons, winner = paper_lessons([(-np.inf, 2), (3, 2), (-np.inf, 2), (-np.inf, 0)])
    assert [rows for _, rows in lessons] == [400, 500, 600, 500, 500]
    assert winner == 2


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
        excess_noise=jnp.zeros(6),
        error_on_teacher_states=errors,
        error_on_own_states=errors,
        fidelity=1 - errors,
    )
    assert ox.Orcaid().choose(None, history, ox.ObliqueTree(max_size=max_size)) == winner


def test_when_every_replay_fails_a_model_that_keeps_the_return_still_wins():
    sizes = jnp.array([0, 90, 80, 50, 40, 30, 20, 10])
    blanks = jax.tree.map(lambda x: jnp.stack([x] * 8), STUDENT.blank(SPEC))
    failed, ones = (sizes > 0) & (sizes <= 50), jnp.ones(8)
    figures = sizes, 100.0 - 9 * failed, 100 * ones, *[ones] * 8, 0 * ones
    history = Round(blanks, sizes > 0, failed, *figures)
    env = ox.envs.make("gymnax:Pendulum-v1")
    state = loop._start(loop.Problem(jax.random.key(0), env, None, STUDENT, ox.Orcaid(steps=8)))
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


def test_states_are_drawn_from_the_episodes_that_fell_short_however_brief():
    origins = np.repeat([0, 1, 2, 3], [10, 990, 2000, 1000])
    states = Dataset(*map(jnp.float32, (origins[:, None], origins[:, None], origins < 3)))
    shortfalls = jnp.array([3.0, 1, -5, 9])  # the last episode's states are padding
    drawn = aggregation.by_shortfall(jax.random.key(0), states, origins, shortfalls)
    shares = np.bincount(np.int32(drawn.obs[:, 0]), minlength=4) / 4000
    np.testing.assert_allclose(shares, [0.675, 0.258, 0.067, 0], atol=0.02)
    diverged = aggregation.by_shortfall(
        jax.random.key(0), states, origins, jnp.array([np.inf, 0, 0, 0])
    )
    assert np.mean(diverged.obs == 0) == pytest.approx(0.9, abs=0.02)
    same = aggregation.by_shortfall(jax.random.key(0), states, origins, -jnp.ones(4))
    np.testing.assert_array_equal(same.obs, states.obs)


def test_the_competition_on_a_worked_case():
    def after(ranking, newcomer, scores):
        by_round = np.full(9, -np.inf, np.float32)
        by_round[list(scores)] = list(scores.values())
        return compete(jnp.array(ranking), jnp.int32(newcomer), jnp.asarray(by_round)).tolist()

    assert after([0, 0, 0], 1, {1: -5}) == [1, 0, 0]
    assert after([1, 0, 0], 2, {1: 3, 2: 3}) == [1, 2, 0]  # a draw swaps nothing
    assert after([1, 2, 0], 3, {1: 5, 2: 1, 3: 2}) == [1, 3, 2]
    assert after([1, 3, 2], 4, {1: 5, 3: 1, 2: 4, 4: 2}) == [
        1,
        2,
        4,
    ]  # the worst goes, not the last
    assert after([1, 2, 3], 5, {1: 1, 2: 2, 3: 3, 5: 9}) == [5, 2, 3]
    assert after([1, 2, 3], 5, {1: 2, 2: 3, 3: 1, 5: 9}) == [5, 1, 2]  # the others keep their order
    assert after([1, 2, 3], 5, {1: 2, 2: 2, 3: 2, 5: 2}) == [1, 2, 3]
    assert after([5, 1, 2], 0, {5: 1, 1: 0, 2: 4}) == [2, 5, 1]  # with no newcomer, none goes


def fipe_round(eta, returns):
    """Model 1 is kept, and always agrees with the teacher. The new model 2 does half the time."""
    spec, student = choice_spec(1, 2), ox.AxisTree(max_depth=1)
    method = ox.Fipe(rounds=2, samples=8, eta=eta, library=3).checked(spec)
    trees = [tree_of(spec, weights=[[w]], region=[0, 1], offsets=np.eye(2)) for w in (0, 1, 0)]
    trees = jax.tree.map(lambda *parts: jnp.stack(parts), *trees)
    obs = jnp.float32([[-2], [-1], [1], [2]])
    states = Dataset(obs, jnp.hstack([-obs, obs]), jnp.ones(4))
    matches = UNSEEN._replace(
        states=jax.tree.map(lambda x: jnp.stack([x] * 3), states),
        returns=jnp.float32([0, *returns]).reshape(3, 1, 1),
        batches=jnp.array([0, 1, 1]),
    )
    history = BLANK._replace(
        policy=trees,
        played=jnp.arange(3) > 0,
        teacher_return=jnp.full(3, -10),
        rows=jnp.array([0, 4, 8]),
    )
    data = Dataset.empty(8, spec).append(states).append(states)
    this = BLANK._replace(policy=student.blank(spec))
    memory = method.start(spec)._replace(kept=jnp.int32(1), ranking=jnp.array([1, 0, 0]))
    evidence = Evidence(jnp.int32(2), this, None, matches, data, history, None)
    memory, lesson = method.plan(jax.random.key(0), memory, evidence, student)
    return int(lesson.start), int(lesson.data.count), memory.ranking.tolist()


def test_fipe_keeps_a_model_and_its_data_only_if_the_penalised_return_gains():
    # Disagreeing half the time costs 5 times eta here.
    assert fipe_round(1, [-20, -14.9]) == (2, 8, [2, 1, 0])
    assert fipe_round(1, [-20, -15.1]) == (1, 4, [1, 0, 0])
    assert fipe_round(0.5, [-20, -15.1]) == (2, 8, [2, 1, 0])
    assert fipe_round(0, [-20, -20]) == (1, 4, [1, 0, 0])


def test_beta_decays_and_viper_weighs_by_the_gap_between_legal_actions():
    def betas(method):
        return [method.matches(None, jnp.int32(i), 1)[0].teacher_share for i in range(4)]

    np.testing.assert_allclose(betas(ox.Dagger(decay=0.4)), [1, 0.4, 0.16, 0.064], rtol=1e-6)
    assert betas(ox.Viper()) == [1, 0, 0, 0]

    spec, logits = choice_spec(1, 3, masked=True), jnp.float32([[1, 4, -3]] * 3)
    obs = jnp.float32([[0, 1, 1, 1], [0, 1, 1, 0], [0, 0, 1, 0]])
    for scores in logits, jax.nn.log_softmax(logits):
        weighted = ox.Viper()._weighted(Dataset(obs, scores, jnp.ones(3)), spec)
        np.testing.assert_allclose(weighted.weight, [7, 3, 0], atol=1e-5)
        assert weighted.count == 3
    with pytest.raises(ox.OrcaidError, match="continuous"):
        ox.Viper().checked(SPEC)
