"""Functions as teachers: by name, with a normaliser, and on the device or the host."""

import contextlib
import functools
import json
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from doors import doors, pay
from support import FIXTURES

import orcaid_jax as ox
from orcaid_jax.cli import main
from orcaid_jax.core.policy import HostPolicy, TracedPolicy
from orcaid_jax.loop.checkpoints import run_name
from orcaid_jax.teachers.wrapping import wrap

RNG = np.random.default_rng(0)
OBS, GAINS = np.float32(RNG.normal(size=(8, 3))), np.float32([[1], [-2], [0.5]])
MEAN, STD = np.array([0.3, -1.0, 2.0]), np.array([0.5, 2.0, 8.0])
MODULE = """\
import functools, types
import numpy as np
print("hello")
def act(obs):
    return -2 * obs[2:]
class Damper:
    def __call__(self, obs):
        return act(np.asarray(obs))
damper = Damper()
agent = types.SimpleNamespace(predict=act)
gain = 2.0
def make():
    return act
def make_with(gain=2):
    return act
def with_params(params, obs):
    return obs
"""


@pytest.fixture(scope="module")
def env():
    return ox.envs.make("gymnax:Pendulum-v1", horizon=5)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the module `mine`, to be imported afresh."""

    def write(text, name="mine"):
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        for module in "mine", name:
            sys.modules.pop(module, None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("mine", None)


def played(env, teacher):
    actor = wrap(env, teacher)[1]
    return np.array([actor.values(row) for row in OBS])


@pytest.mark.parametrize("name", ["act", "damper", "agent.predict"])
def test_a_function_an_object_or_an_attribute_is_found_by_name(name, write, env, capsys):
    write(MODULE)
    np.testing.assert_array_equal(played(env, ox.teachers.load(f"mine:{name}")), -2 * OBS[:, 2:])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("theirs:act", "", "no file 'theirs:act' and no module theirs"),
        ("mine.py:act", "", "no module mine.py; policy:act is the function act in policy.py"),
        ("mine.py", "", "as in mine:act"),
        ("mine:akt", MODULE, r"no akt in .*mine\.py"),
        ("mine:gain", MODULE, "of type float, which cannot be called"),
        ("mine:Damper", MODULE, r"is a class.*act = Damper\(\)"),
        ("mine:make", MODULE, r"takes no observation.*act = make\(\)"),
        ("mine:make_with", MODULE, "returns a function and no action"),
        ("mine:with_params", MODULE, "needs the argument 'obs'"),
        ("mine:act", "\nimport absent", r"No module named 'absent', at mine\.py:2"),
        ("mine:act", "x = 1 / 0", r"cannot import mine.*ZeroDivisionError.*mine\.py:1"),
        ("mine:act", "def act(:", r"SyntaxError.*line 1"),
        ("mine:act", "raise SystemExit(2)", "SystemExit.*__main__"),
        ("mine:best.zip", "1 / 0", "no teacher file"),
        (r"C:\agents\mine", "", "no teacher file"),
    ],
)
def test_a_mistake_in_a_name_gets_one_line(name, text, cause, write, env):
    write(text)
    with pytest.raises(ox.OrcaidError, match=cause) as error:
        wrap(env, ox.teachers.load(name))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("file", ["mine:act", "mine:act.zip"])
def test_a_file_with_a_colon_stays_a_file(file, write, tmp_path):
    write("open('ran', 'w')")
    (tmp_path / file).write_text("no teacher")
    with pytest.raises(ox.OrcaidError, match="cannot load the teacher mine:act"):
        ox.teachers.load("mine:act")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("xp", ["numpy", "jax.numpy"])
@pytest.mark.parametrize("loader", ["", "ox.teachers.load"])
def test_an_edit_that_no_episode_shows_still_changes_the_checkpoint(xp, loader, write, env):
    def name(rare):
        write(
            f"import {xp} as xp\nf = lambda obs: xp.where(obs[2] > 99, {rare}, obs[0])", "mine_too"
        )
        write(f"import orcaid_jax as ox\nfrom mine_too import f\nact = {loader}(lambda x: f(x))")
        return run_name(env, [wrap(env, ox.teachers.load("mine:act"))[1]], ())

    assert name(1) == name(1) != name(2)


@pytest.mark.parametrize(("xp", "kind"), [(jnp, TracedPolicy), (np, HostPolicy)])
def test_a_functions_options_match_float64(xp, kind, env, tmp_path):
    def function(obs):
        return [(xp.asarray(obs) @ GAINS)[0]]

    np.savez(tmp_path / "stats.npz", mean=MEAN, std=STD)
    np.savez(tmp_path / "clipped.npz", obs_mean=MEAN[None], obs_std=STD[None], obs_clip=1)
    scaled = (np.float64(OBS) - MEAN) / STD
    for options, expected in (
        ({"normalizer": (MEAN, STD)}, scaled @ GAINS),
        ({"normalizer": tmp_path / "stats.npz"}, scaled @ GAINS),
        ({"normalizer": tmp_path / "clipped.npz"}, scaled.clip(-1, 1) @ GAINS),
        ({"rescale": (0, 4)}, 2 + 2 * (np.float64(OBS) @ GAINS).clip(-1, 1)),
        ({"normalizer": [MEAN, STD], "squash": "tanh"}, np.tanh(scaled @ GAINS)),
    ):
        teacher = ox.teachers.load(function, **options)
        assert isinstance(wrap(env, teacher)[1], kind)
        np.testing.assert_allclose(played(env, teacher), expected, atol=1e-5)
        np.testing.assert_allclose(teacher(OBS[0]), expected[0], atol=1e-5)


def test_statistics_may_be_traced(env):
    def action(mean):
        teacher = ox.teachers.load(lambda obs: obs @ GAINS, normalizer=(mean, STD))
        return wrap(env, teacher)[1].values(OBS[0])

    means = np.stack([MEAN, -MEAN])
    np.testing.assert_allclose(
        jax.jit(jax.vmap(action))(means), (OBS[0] - means) / STD @ GAINS, 1e-5
    )


def test_a_files_network_takes_statistics_unless_it_has_its_own():
    bare = ox.teachers.load("pendulum", normalizer=False)
    teacher = ox.teachers.load(bare, normalizer=(MEAN, STD))
    np.testing.assert_allclose(teacher(OBS), bare((np.float64(OBS) - MEAN) / STD), atol=1e-5)
    with pytest.raises(ox.OrcaidError, match="has its own normaliser"):
        ox.teachers.load("pendulum", normalizer=(MEAN, STD))
    with pytest.raises(ox.OrcaidError, match="is for 1 features, but the teacher takes 3"):
        ox.teachers.load(bare, normalizer=(0, 1))


def test_a_normaliser_leaves_the_mask_alone():
    teacher = ox.teachers.load(
        lambda obs, legal: jnp.where(legal, pay(obs), -99).argmax(), normalizer=([1, 0], [1, 1])
    )
    actor = wrap(doors(), teacher)[1]
    assert actor.values(np.float32([0.5, 0.1, 1, 1, 1])).argmax() == 1
    assert actor.values(np.float32([0.5, 0.1, 1, 0, 1])).argmax() == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"normalizer": (MEAN, STD[:2])}, r"shape \(3,\) and its std \(2,\)"),
        ({"normalizer": (MEAN[:2], STD[:2])}, "for 2 features, but the observation has 3"),
        ({"normalizer": (MEAN, [1, 0, 1])}, "feature 1 has mean -1, std 0"),
        ({"normalizer": (MEAN, [1, 1, 1e-60])}, "feature 2 has mean 2, std 0"),
        ({"normalizer": ([np.nan, 0, 0], STD)}, "feature 0 has mean nan"),
        ({"normalizer": (MEAN, None)}, "each needs one number"),
        ({"normalizer": ("mean", "std")}, "arrays of numbers"),
        ({"normalizer": (MEAN, [[1], [1, 2]])}, "arrays of numbers.*inhomogeneous"),
        ({"normalizer": (0, 0, 0)}, "the pair"),
        ({"normalizer": {"mean": MEAN, "std": STD}}, "the pair"),
        ({"normalizer": "var.npz"}, r"var\.npz: it has the arrays \['mean', 'var'\]"),
        ({"normalizer": False}, "--normalizer none"),
        ({"activation": "relu"}, "--activation"),
        ({"output": "y"}, "--onnx-output"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_by_name(options, cause, env, write):
    np.savez("var.npz", mean=MEAN, var=STD)
    with pytest.raises(ox.OrcaidError, match=cause):
        wrap(env, ox.teachers.load(lambda obs: obs @ GAINS, **options))


def test_a_function_may_be_freed_of_the_mask_but_its_scores_are_not_rescaled():
    task, actor = wrap(doors(), ox.teachers.load(pay, masked=False))
    assert not task.spec.masked and actor.values(np.float32([1, 0, 0, 1, 1])).argmax() == 0
    with pytest.raises(ox.OrcaidError, match="picks continuous actions"):
        wrap(doors(), ox.teachers.load(pay, rescale=(0, 1)))


def test_only_an_argument_that_is_named_for_the_legal_actions_gets_them():
    row = np.float32([1, 0, 1, 1, 1])
    assert wrap(doors(), lambda obs, mask_value=2: mask_value)[1].values(row).argmax() == 2
    for function in lambda obs, illegal: 0, lambda obs, monkey: 0:
        with pytest.raises(ox.OrcaidError, match="needs the argument"):
            wrap(doors(), function)


@pytest.mark.parametrize("name", ["legals", "act_mask", "actionMask", "avail_acts", "is_legal"])
def test_the_legal_actions_go_by_their_usual_names(name):
    function = eval(f"lambda obs, {name}: {name}.argmax()")
    assert wrap(doors(), function)[1].values(np.float32([1, 0, 0, 1, 1])).argmax() == 1


def test_the_legal_actions_come_by_position_or_by_name_as_the_function_needs():
    def inner(obs, legal):
        return legal.argmax()

    for function in (
        lambda obs, legal, /: legal.argmax(),
        lambda obs, *, legal: legal.argmax(),
        functools.wraps(inner)(lambda *given: inner(*given)),
        functools.wraps(inner)(lambda obs, **given: inner(obs, **given)),
    ):
        assert wrap(doors(), function)[1].values(np.float32([1, 0, 0, 1, 1])).argmax() == 1


def test_a_decorator_may_supply_arguments(env):
    @functools.wraps(inner := lambda obs, gains: obs @ gains)
    def function(obs):
        return inner(obs, GAINS)

    np.testing.assert_allclose(played(env, function), OBS @ GAINS, atol=1e-6)


def in_place(obs):
    obs[0] = 0
    return obs[2]


def with_torch(obs):
    import torch

    return torch.from_numpy(obs)[2:] * torch.ones(1, requires_grad=True)


def with_sklearn(obs):
    from sklearn.preprocessing import normalize

    return normalize(obs[None])[0, 2:] * np.linalg.norm(obs)


@pytest.mark.parametrize(
    ("teacher", "reason"),
    [
        (lambda obs: np.asarray(obs)[2], "TracerArrayConversionError"),
        (lambda obs: obs[2] if obs[0] < 99 else 0, "TracerBoolConversionError"),
        (lambda obs: float(obs[2]), "ConcretizationTypeError"),
        (in_place, "immutable"),
        (with_torch, "expected np.ndarray"),
        (with_sklearn, "Tracer"),
    ],
)
def test_code_that_is_not_jax_runs_on_the_host_and_says_why(teacher, reason, env, caplog):
    loop = ox.distiller(env, teacher)
    assert caplog.records[-1].levelname == "WARNING" and loop.host_reason in caplog.text
    assert reason in loop.host_reason and "at test_python_teachers.py:" in loop.host_reason
    assert loop.teacher.values(OBS[0]) == pytest.approx(OBS[0, 2])
    with pytest.raises(ox.OrcaidError, match=f"cannot run under jit.*{reason}"):
        jax.eval_shape(loop.init, jax.random.key(0))


@pytest.mark.parametrize(
    ("teacher", "cause"),
    [
        (lambda obs: jnp.dot(jnp.ones((1, 4)), obs), r"got \(4,\) and \(3,\), at test_python.*\d$"),
        (lambda obs: obs.at[0].set(0).reshape(2), "no attribute 'at'.*cannot reshape"),
        (lambda obs: obs.at[0].get() if obs[0] else 0, "no attribute 'at'.*TracerBool"),
        (lambda obs: np.asarray(obs)[7], "IndexError.*out of bounds.*at test_python"),
    ],
)
def test_a_bug_is_an_error_at_once(teacher, cause, env):
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.distiller(env, teacher)


def test_a_function_may_refuse_every_made_up_observation():
    def on_the_circle(obs):
        assert abs(float(obs[0] ** 2 + obs[1] ** 2) - 1) < 1e-5
        return obs[2]

    assert isinstance(
        wrap(ox.envs.make(gymnasium.make("Pendulum-v1")), on_the_circle)[1], HostPolicy
    )


@pytest.fixture
def orcaid(write, monkeypatch, capsys):
    """The command on a short Pendulum, with the module `mine`. Gives its status and output."""

    def run(command, *options):
        task = ["--env", "gymnax:Pendulum-v1", "--horizon", "5"]
        return main([command, *task, *options]), *capsys.readouterr()

    write(MODULE)
    monkeypatch.setattr("orcaid_jax.cli.running.compilation_cache", contextlib.nullcontext)
    return run


def test_what_a_teacher_prints_stays_out_of_the_results(orcaid, write):
    write("def act(obs):\n    print('thinking')\n    return 0.0")
    rules = str(FIXTURES / "pendulum.json")
    status, figures, errors = orcaid("evaluate", rules, "--teacher", "mine:act", "--json")
    assert (status, json.loads(figures)["episodes"]) == (0, 100) and "thinking" in errors


@pytest.mark.slow
def test_the_command_says_once_why_a_teacher_is_on_the_host(orcaid, tmp_path):
    np.savez("stats.npz", mean=MEAN, std=STD)
    options = ["--normalizer", "stats.npz", "--episodes", "2"]
    student = ["--student", "svm", "--method", "dagger", "--out", "svm.json"]
    status, _, errors = orcaid("distill", "--teacher", "mine:damper", *options, *student)
    assert status == 0 and not list(tmp_path.glob("*.checkpoint"))
    (line,) = (line for line in errors.splitlines() if "Python" in line)
    assert "cannot trace the teacher" in line and line.endswith("mine.py:8")
    expected = -2 * (OBS[:, 2:] - MEAN[2]) / STD[2]
    np.testing.assert_allclose(ox.load("svm.json")(OBS), expected, atol=0.05)

    status, figures, errors = orcaid(
        "evaluate", "svm.json", "--teacher", "mine:act", *options, "--json"
    )
    assert (status, errors) == (0, "") and json.loads(figures)["error_on_teacher_states"] < 1e-3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--teacher", "mine:make", "--out", "r.json"], "takes no observation"),
        (["--teacher", "mine:act", "--out", "mine.py"], "would destroy"),
        (["--teacher", "mine:act", "--teacher-masked", "no", "--out", "r.json"], "with a mask"),
    ],
)
def test_the_command_names_a_mistake(options, cause, orcaid):
    status, results, errors = orcaid("distill", *options)
    assert (status, results) == (1, "") and cause in errors.splitlines()[-1]
