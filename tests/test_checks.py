"""Each clause of the contracts, with a student or a method that breaks it."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from doors import doors, pay

import orcaid_jax as ox


@ox.pytree
class Line(ox.Model):
    gains: jax.Array  # [F, A]

    def outputs(self, obs):
        return obs @ self.gains

    @property
    def size(self):
        return jnp.count_nonzero(self.gains)


@ox.pytree
class Regression(ox.Student):
    def init(self, spec):
        return Line(jnp.zeros((len(spec.features), len(spec.actions))), spec=spec)

    def fit(self, key, data, start, request):
        return replace(start, gains=self.gains(data))

    def gains(self, data):
        weighted = data.obs.T * data.weight
        return weighted @ data.target / (1e-9 + (weighted * data.obs.T).sum(1, keepdims=True))


@ox.pytree
class Aggregating(ox.Method):
    rounds, steps, episodes = 3, 100, 8

    def update(self, key, memory, info, student):
        return None, self.plan(info, info.rollouts.states)

    def plan(self, info, states):
        return ox.Plan(info.data, states)


def variant(base, **members):
    return ox.pytree(type("Variant", (base,), members))


def student(**members):
    return variant(Regression, **members)()


def with_model(**members):
    model = variant(Line, **members)
    return student(init=lambda self, spec: model(Regression().init(spec).gains, spec=spec))


def with_gains(change, **members):
    return student(gains=lambda self, data: change(Regression().gains(data)), **members)


def method(**members):
    return variant(Aggregating, **members)()


def with_plan(plan):
    return method(plan=lambda self, info, states: plan(info, states))


def broken(check, *subjects):
    with pytest.raises(ox.OrcaidError, match="breaks its contract") as caught:
        check(*subjects, kinds=["continuous"])
    return dict(re.findall(r"^- (\w+) \(continuous\): (.*)$", str(caught.value), re.MULTILINE))


def unweighted(self, data):
    return Regression().gains(replace(data, weight=jnp.ones_like(data.weight)))


def noisy(gains):
    return gains + np.random.default_rng().normal(0, 0.01, gains.shape).astype(np.float32)


def not_batched(gains):
    return jax.pure_callback(lambda same: same, gains, gains)


def staged(self, key, data, start, request):
    return Regression().fit(key, data, start, request) if request.stage is None else None


STUDENTS = [
    ("init", "no model", student(init=lambda self, spec: jnp.zeros(3))),
    ("fit", "test_checks.py:", with_gains(lambda gains: np.asarray(gains))),
    ("fit", "vmap", with_gains(not_batched)),
    (
        "structure",
        r"model.gains was float32\[4, 2\] and is now float32\[2, 4\]",
        with_gains(jnp.transpose),
    ),
    ("structure", "is now int32", with_gains(jnp.int32)),
    ("structure", "not NoneType", student(fit=staged, on_host=True)),
    ("outputs", r"shape is \(\)", with_model(outputs=lambda self, obs: obs[0])),
    ("outputs", "NaN", with_gains(jnp.log)),
    ("outputs", "Tracer", with_model(outputs=lambda self, obs: np.asarray(obs)[:2])),
    ("size", "it is 2.5", with_model(size=2.5)),
    ("key", "different", with_gains(noisy)),
    ("key", "different", with_gains(noisy, on_host=True)),
    ("padding", "weight 0", student(gains=unweighted)),
    ("max_size", "size of 5 at most, it gave 8", student(max_size=5)),
    ("learning", "a constant's", with_gains(jnp.negative)),
]


@pytest.mark.parametrize(("clause", "words", "subject"), STUDENTS, ids=[s[0] for s in STUDENTS])
def test_a_student_that_breaks_one_clause(clause, words, subject):
    found = broken(ox.check_student, subject)
    assert list(found) == [clause] and re.search(words, found[clause])


def test_all_broken_clauses_are_in_one_error():
    subject = student(gains=lambda self, data: -unweighted(self, data), max_size=5)
    assert set(broken(ox.check_student, subject)) == {"padding", "learning", "max_size"}


def test_a_student_is_tried_on_the_actions_that_it_accepts():
    def checked(self, spec):
        if spec.discrete:
            raise ox.OrcaidError("no choices")
        return self

    picky = with_model(outputs=lambda self, obs: (obs @ self.gains).reshape(2))
    with pytest.raises(ox.OrcaidError, match=r"outputs \(discrete\)"):
        ox.check_student(picky, kinds=["continuous", "discrete"])
    picky = variant(type(picky), checked=checked)()
    ox.check_student(picky)
    with pytest.raises(ox.OrcaidError, match="no choices"):
        ox.check_student(picky, kinds=["masked"])
    with pytest.raises(ox.OrcaidError, match="kinds must be some of"):
        ox.check_student(picky, kinds=["box"])


def test_settings_that_no_compiled_loop_can_take():
    with pytest.raises(ox.OrcaidError, match=r"put @ox\.pytree above the class Bare"):
        ox.check_student(type("Bare", (Regression,), {})())
    with pytest.raises(ox.OrcaidError, match=r"put @ox\.pytree above the class Bare"):
        ox.check_method(type("Bare", (Aggregating,), {})())
    with pytest.raises(ox.OrcaidError, match=r"rounds sets a shape.*ox\.static"):
        ox.check_method(method(__annotations__={"rounds": int}, rounds=3))
    with pytest.raises(ox.OrcaidError, match="checked must return"):
        ox.check_student(student(checked=lambda self, spec: None))


def counting(self, key, memory, info, student):
    return None if memory is not None else info.round, ox.Plan(info.data, info.rollouts.states)


def many_faults(info, states):
    """A hole in the rows, too many of them, stale labels, and a start that is yet to come."""
    kept = replace(info.data, weight=info.data.weight.at[0].set(0))
    return ox.Plan(kept, replace(states, obs=-states.obs), states, start=info.round)


METHODS = [
    (
        "traces",
        "Tracer",
        with_plan(lambda info, states: ox.Plan(info.data, states if info.round else None)),
    ),
    (
        "structure",
        "must return",
        method(update=lambda self, key, memory, info, _: ox.Plan(info.data)),
    ),
    (
        "structure",
        r"plan.data.obs was float32\[300, 4\]",
        with_plan(lambda info, states: ox.Plan(states)),
    ),
    ("structure", r"memory was int32\[\] and is now None", method(update=counting)),
    ("rows", "fitted to none", with_plan(lambda info, states: ox.Plan(info.data))),
    (
        "rows",
        "NaN",
        with_plan(
            lambda info, states: ox.Plan(info.data, replace(states, obs=jnp.log(states.obs)))
        ),
    ),
    (
        "rows",
        "before the first fit",
        with_plan(lambda info, states: ox.Plan(info.data, finished=True)),
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("clause", "words", "subject"), METHODS, ids=[m[0] for m in METHODS])
def test_a_method_that_breaks_one_clause(clause, words, subject):
    found = broken(ox.check_method, subject, Regression())
    assert list(found) == [clause] and re.search(words, found[clause])


@pytest.mark.slow
def test_a_method_that_would_run_and_be_silently_wrong():
    ox.check_method(Aggregating(), Regression(), kinds=["continuous"])
    subject = method(
        plan=lambda self, info, states: many_faults(info, states),
        select=lambda self, memory, history, student: history.mean_return.argmax(),
        teacher_share=lambda self, round: 50.0,
        extra_rollouts=lambda self, memory, round, all_sets: [ox.RolloutRequest(round + 1, 1)],
    )
    clauses = {"order", "capacity", "labels", "start", "select", "teacher_share", "extra_rollouts"}
    assert set(broken(ox.check_method, subject, Regression())) == clauses


def test_the_loop_itself_names_a_change_of_structure():
    def traced(*recipe):
        return jax.eval_shape(lambda: ox.distill(jax.random.key(0), doors(), pay, *recipe))

    with pytest.raises(ox.OrcaidError, match=r"model\.gains was float32.* is now int32"):
        traced(with_gains(jnp.int32), Aggregating())
    with pytest.raises(ox.OrcaidError, match="memory was int32"):
        traced(Regression(), method(update=counting))
