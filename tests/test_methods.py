"""The methods' decisions, on scripted rounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import choice_spec, spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax import Dataset, RolloutBatch, Round, RoundInfo
from orcaid_jax.loop.distiller import state_shapes
from orcaid_jax.loop.selection import selected
from orcaid_jax.methods import aggregation
from orcaid_jax.methods.fipe import compete

KEY = jax.random.key(0)
SPEC = spec_of(2, 1, (-2, 2))
STUDENT = ox.ObliqueTree(max_depth=3).checked(SPEC)
PAPER = ox.Paper(steps=1000, clusters=2, samples=400, noise=0.01, retries=2).checked(SPEC)
BLANK = Round(*[None] * len(Round._fields))
UNSEEN = RolloutBatch(*[None] * len(RolloutBatch._fields))
RNG = np.random.default_rng(0)
# A crowded spot with the flag off, and a rare one with it on.
OBS = np.float32(np.repeat([[0, 0], [100, 1]], [950, 50], axis=0))
OBS[:, 0] += RNG.normal(size=1000) * 0.1
update = jax.jit(lambda memory, info: PAPER.update(KEY, memory, info, STUDENT))


def paper_plans(script):
    """The student always acts 0. Each entry is its return, and the rare spot's teacher action."""
    returns = jnp.float32([mean_return for mean_return, _ in script])
    blanks = jax.tree.map(lambda x: jnp.stack([x] * len(script)), STUDENT.init(SPEC))
    history = BLANK._replace(policy=blanks, played=returns > -np.inf, mean_return=returns)
    history = history._replace(rows=jnp.zeros(len(script), int))
    memory, data, plans = None, Dataset.empty(PAPER.capacity(STUDENT), SPEC), []
    for number, (_, rare_action) in enumerate([(0, 0), *script]):
        states = Dataset(OBS, OBS[:, 1:] * np.float32(rare_action), np.ones(1000, np.float32))
        info = RoundInfo(
            np.int32(number), UNSEEN._replace(states=states), data, history, None, None
        )
        memory, plan = update(memory, info) if number else PAPER.init(KEY, info, STUDENT)
        data = plan.data.append(plan.queries)
        history = history._replace(rows=history.rows.at[number].set(data.count))
        plans.append((plan, int(data.count)))
    return plans, int(PAPER.select(memory, None, STUDENT))


def test_algorithm_2_keeps_reverts_and_deepens():
    # The filter's bound is half the range, 2, on a squared distance: 1.5 passes and 1.4 does not.
    script = [(10, 1.5), (12, 1.5), (11, 1.5), (5, 1.4), (6, 2), (6, 2), (7, 2)]
    plans, winner = paper_plans(script)
    summary = [(int(x.request.stage), rows, x.start) for x, rows in plans]
    assert summary[:-1] == [
        (1, 400, None),
        (1, 500, 0),  # strays, so retry
        (1, 600, 1),  # better: keep, and retry again
        (2, 500, 1),  # worse: back to the last model and its data, one level deeper
        (3, 500, 3),  # a new depth is kept whatever its return; nothing strays
        (3, 600, 4),
        (3, 700, 5),  # an equal return is kept
    ]
    assert [bool(plan.finished) for plan, _ in plans] == [False] * 7 + [True]
    assert winner == 6


def test_algorithm_2_learns_from_a_model_that_diverged_and_never_returns_it():
    plans, winner = paper_plans([(-np.inf, 2), (3, 2), (-np.inf, 2), (-np.inf, 0)])
    assert [rows for _, rows in plans] == [400, 500, 600, 500, 500]
    assert winner == 1


def test_resampling_evens_out_crowding_and_leaves_binary_features_alone():
    (first, _), (retry, _) = paper_plans([(0, 2)])[0]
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
    assert ox.Orcaid().select(None, history, ox.ObliqueTree(max_size=max_size)) == winner


def test_when_every_reevaluation_fails_a_model_that_keeps_the_return_still_wins():
    sizes = jnp.array([0, 90, 80, 50, 40, 30, 20, 10])
    blanks = jax.tree.map(lambda x: jnp.stack([x] * 8), STUDENT.init(SPEC))
    failed, ones = (sizes > 0) & (sizes <= 50), jnp.ones(8)
    figures = sizes, 100.0 - 9 * failed, 100 * ones, *[ones] * 8, 0 * ones
    history = Round(blanks, sizes > 0, failed, *figures)
    env = ox.envs.make("gymnax:Pendulum-v1")
    loop = ox.distiller(env, lambda obs: 0.0, STUDENT, ox.Orcaid(steps=8))
    state = jax.tree.map(jnp.zeros_like, state_shapes(loop, KEY))
    run = selected(STUDENT, ox.Orcaid(), state._replace(history=history))
    assert (sizes[run.chosen], run.keeps_return) == (80, True)


def test_the_teachers_states_stay_while_old_and_far_ones_of_students_go():
    def visited(values):
        """The first feature says whose state this is."""
        obs = np.float32(np.column_stack([values, np.zeros(40)]))
        return Dataset(obs, obs[:, :1], np.ones(40, np.float32))

    teachers = visited(np.linspace(-100, 0, 40))
    method, blanks = (
        ox.Orcaid(steps=40, noise=0),
        jax.tree.map(lambda x: x[None], STUDENT.init(SPEC)),
    )
    history = BLANK._replace(policy=blanks, size=jnp.ones(1))
    usual, data = None, Dataset.empty(method.capacity(STUDENT), SPEC)
    for number in range(13):
        states = visited([number, 51] * 20) if number else teachers
        rollouts = UNSEEN._replace(states=states, ended_early=False)
        info = RoundInfo(jnp.int32(number), rollouts, data, history, None, None)
        usual, plan = (
            method.update(KEY, usual, info, STUDENT) if number else method.init(KEY, info, STUDENT)
        )
        data = plan.data.append(plan.queries)
    assert data.count == len(data.weight)
    np.testing.assert_array_equal(data.obs[:40], teachers.obs)
    assert data.obs[40:, 0].tolist() == np.repeat(np.arange(5, 13), 10).tolist()
    falling = usual.in_distribution(visited([9, 11] * 20), True)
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
    """Here 0 is an empty place."""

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
    """Model 0 is kept, and always agrees with the teacher. The new model 1 does half the time."""
    spec, student = choice_spec(1, 2), ox.AxisTree(max_depth=1)
    method = ox.Fipe(rounds=2, samples=8, eta=eta, library=3).checked(spec)
    trees = [tree_of(spec, weights=[[w]], region=[0, 1], offsets=np.eye(2)) for w in (1, 0)]
    trees = jax.tree.map(lambda *parts: jnp.stack(parts), *trees)
    obs = jnp.float32([[-2], [-1], [1], [2]])
    states = Dataset(obs, jnp.float32(jnp.hstack([obs < 0, obs > 0])), jnp.ones(4))
    extra = UNSEEN._replace(
        states=jax.tree.map(lambda x: jnp.stack([x] * 2), states),
        returns=jnp.float32(returns).reshape(2, 1, 1),
        batches=jnp.array([1, 1]),
    )
    history = BLANK._replace(policy=trees, played=jnp.ones(2, bool), rows=jnp.array([4, 8]))
    data = Dataset.empty(8, spec).append(states).append(states)
    teacher = UNSEEN._replace(returns=jnp.float32([[-10]]), batches=1)
    info = RoundInfo(jnp.int32(2), UNSEEN, data, history, teacher, extra)
    memory, _ = method.init(KEY, info, student)
    memory = memory._replace(kept=jnp.int32(0), ranking=memory.ranking.at[0].set(0))
    memory, plan = method.update(KEY, memory, info, student)
    return int(plan.start), int(plan.data.count), memory.ranking.tolist()


def test_fipe_keeps_a_model_and_its_data_only_if_the_penalised_return_gains():
    # Disagreeing half the time costs 5 times eta here.
    assert fipe_round(1, [-20, -14.9]) == (1, 8, [1, 0, -1])
    assert fipe_round(1, [-20, -15.1]) == (0, 4, [0, -1, -1])
    assert fipe_round(0.5, [-20, -15.1]) == (1, 8, [1, 0, -1])
    assert fipe_round(0, [-20, -20]) == (0, 4, [0, -1, -1])


def test_beta_decays_and_viper_weighs_by_the_gap_between_legal_actions():
    def betas(method):
        return [method.teacher_share(jnp.int32(i)) for i in range(4)]

    np.testing.assert_allclose(betas(ox.Dagger(decay=0.4)), [1, 0.4, 0.16, 0.064], rtol=1e-6)
    assert betas(ox.Viper()) == [1, 0, 0, 0]

    spec, logits = choice_spec(1, 3, masked=True), jnp.float32([[1, 4, -3]] * 3)
    obs = jnp.float32([[0, 1, 1, 1], [0, 1, 1, 0], [0, 0, 1, 0]])
    for scores in logits, jax.nn.log_softmax(logits):
        states = Dataset(obs, None, jnp.ones(3), spec.head.legal(obs))
        rollouts = UNSEEN._replace(states=states, teacher_outputs=scores)
        weighted = (
            ox.Viper().update(KEY, None, RoundInfo(1, rollouts, *[None] * 4), None)[1].labelled
        )
        np.testing.assert_allclose(weighted.weight, [7, 3, 0], atol=1e-5)
        assert weighted.count == 3
    with pytest.raises(ox.OrcaidError, match="continuous"):
        ox.Viper().checked(SPEC)


def test_a_switch_of_the_default_method_is_true_or_false():
    with pytest.raises(ox.OrcaidError, match="drop_ood must be True or False, not 'no'"):
        ox.Orcaid(drop_ood="no").checked(SPEC)
