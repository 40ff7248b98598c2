"""The programs in the docs and examples of release 0.5.0 still run, and its names are all there.

Their text is frozen in tests/released, and runs unchanged. A fragment gets the names and files that
its page implies. Commands run in this process, with values in place of their placeholders.

These tests are of the interface, not of returns, so the work is shrunk from outside: the real
`distill`, `sweep`, `fit`, `evaluate`, `finetune`, `improve` and brax's trainer get the program's
arguments, but with one rule, two rounds and few episodes. A program that tests/test_docs.py runs at
full size is not run again while its text is the same.
"""

import argparse
import ast
import contextlib
import ctypes.util
import functools
import inspect
import io
import json
import re
import runpy
import shlex
import sys
import tomllib
import types
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import HTTPServer
from pathlib import Path

import numpy as np
import pytest
from released import contexts, frozen, shrinking
from released.frozen import ROOT
from support import FIXTURES, act, line, written

import orcaid_jax as ox
from orcaid_jax.cli import main

PROGRAMS = frozen.programs()
INLINE = frozen.read("inline.txt").splitlines()
API = frozen.read("api.txt").splitlines()

# What no longer works, with words from the row of the changelog that gives its upgrade step.
BREAKS = {}
# Defaults that are now None, which a test below shows to mean what the old value did.
NOW_NONE = {"ox.plot over"}
# Commands that are checked as far as they can be, and why they do not run.
CANNOT_RUN = {
    "pip install": "needs the network; its extras and files must exist",
    "python bench/": "takes hours, and teachers that are not here; it must take its arguments",
}
# Calls in sentences that are only matched to today's signature, and why.
OUTLINES = {
    "ox.evaluate(key, env, policy, teacher=..., episodes=100)": "has a blank",
    "ox.judge(first, second, ...)": "has a blank",
    "ox.judge(first, second, task=..., endpoint=..., models=[...], answers=...)": "has blanks",
    "ox.envs.make(source)": "runs in the README",
    "ox.teachers.load(source)": "runs in the README",
    "ox.sweep(keys, env, teacher, student, method)": "runs in docs/scale.md",
    "ox.finetune(key, env, rules, teacher)": "runs in docs/usage.md",
    "ox.serve(rules, env, teacher)": "runs as `orcaid explore --serve`",
    "ox.teachers.load(folder)": "needs a brax checkpoint, as tests/test_other_teachers.py writes",
}

_tested = set()
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:Brax System")


def each(*names):
    """Run a test on each of these. One that is listed as broken must fail."""
    _tested.update(names)
    broken = {name: pytest.mark.xfail(reason=words, strict=True) for name, words in BREAKS.items()}
    cases = [pytest.param(name, marks=broken.get(name, ()), id=name[:60]) for name in names]
    return pytest.mark.parametrize("name", cases)


@pytest.fixture(autouse=True)
def in_an_empty_folder_and_shrunk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shrinking.shrink_library(monkeypatch)


def python(name, **names):
    """The program's names afterwards."""
    exec(compile(PROGRAMS[name], name, "exec"), names)
    return types.SimpleNamespace(**names)


def fragment(name, **names):
    return python(name, **contexts.names() | names)


def commands(text):
    lines = re.sub(r"\\\n|\n +", " ", text).splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def orcaid(*arguments):
    """What it prints. `verify` may also find a counterexample, and then exits with 3."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(list(arguments))
    assert status == 3 * (arguments[0] == "verify" and "violated" in output.getvalue())
    return output.getvalue()


def shell(name):
    """What each `orcaid` command prints. Any other must be one that cannot run."""
    ours = [words for words in commands(PROGRAMS[name]) if not cannot_run(words)]
    assert {words[0] for words in ours} == {"orcaid"}
    return [orcaid(*words[1:]) for words in ours]


def cannot_run(words):
    return " ".join(words).startswith(tuple(CANNOT_RUN))


class Parsed(BaseException):
    pass


@contextlib.contextmanager
def only_parsing():
    """The command inside must get past its parser, and stops there."""
    real = argparse.ArgumentParser.parse_args

    def parse(*arguments):
        raise Parsed(real(*arguments))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
        patch.setattr(argparse.ArgumentParser, "parse_args", parse)
        yield


def runs_at_full_size(name):
    """Whether tests/test_docs.py runs this same text."""
    path = ROOT / name.split()[0]
    today = frozen.programs_in(name.split()[0], path.read_text("utf-8")) if path.exists() else {}
    named = f'"{path.name}"' in (ROOT / "tests" / "test_docs.py").read_text("utf-8")
    return named and today.get(name) == PROGRAMS[name]


def is_page(path):
    return "cos_theta" in (html := Path(path).read_text("utf-8")) and "<script" in html


# The copy, and the lists above


def test_the_copy_is_complete_and_unaltered():
    if not frozen.in_git():
        pytest.skip("this checkout lacks the release's commit")
    for name, text in frozen.from_git().items():
        assert frozen.read(name) == text


def test_every_program_has_a_test():
    assert _tested == {*PROGRAMS, *INLINE, *API} >= {*BREAKS, *OUTLINES}


def test_the_changelog_has_an_upgrade_step_for_every_break():
    since = (ROOT / "CHANGELOG.md").read_text("utf-8").partition("\n## 0.5.0")[0]
    rows = re.findall(r"^\| (.+) \| (.+) \|$", since, re.MULTILINE)
    assert ("what changed", "what to do") in rows
    for words in BREAKS.values():
        assert any(words in change and step.strip() for change, step in rows), words


# Names and signatures


def find(name):
    return functools.reduce(getattr, name.split(".")[1:], ox)


@each(*API)
def test_a_name_of_the_reference_takes_the_same_arguments(name):
    name, _, parameters = name.removesuffix(")").partition("(")
    owner, _, member = name.rpartition(".")
    owner = find(owner)
    if inspect.isclass(owner) and not hasattr(owner, member):
        fields = [field for base in owner.__mro__ for field in inspect.get_annotations(base)]
        assert member in (fields or vars(owner(None))) and not parameters
        return
    thing = getattr(owner, member)
    if not parameters:
        return
    old = inspect.signature(eval(f"lambda {'self, ' * inspect.isclass(owner)}{parameters}: 0"))
    new = inspect.signature(thing)
    for place, was in enumerate(old.parameters.values()):
        now = new.parameters[was.name]
        default = None if f"{name} {was.name}" in NOW_NONE else was.default
        assert default is was.empty or now.default == default, was.name
        if was.kind is was.POSITIONAL_OR_KEYWORD:
            assert (now.kind, list(new.parameters).index(was.name)) == (was.kind, place)
    new.bind(**{p.name: None for p in old.parameters.values() if p.default is p.empty})


@functools.cache
def all_help():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for command in set(re.findall(r"(?:orcaid|\|) (\w+)", PROGRAMS["docs/usage.md text 1"])):
            with pytest.raises(SystemExit, match="0"):
                main([command, "--help"])
    return output.getvalue()


@each(*INLINE)
def test_a_name_call_or_option_in_a_sentence_is_still_there(name):
    if name.startswith("--"):
        assert re.search(rf"\[?{name.split()[0]}[] ]", all_help())
    elif isinstance(call := ast.parse(name, mode="eval").body, ast.Call):
        keywords = {keyword.arg: None for keyword in call.keywords}
        given = [argument for argument in call.args if ast.unparse(argument) != "..."]
        inspect.signature(find(ast.unparse(call.func))).bind_partial(*given, **keywords)
    else:
        assert find(name) is not None


# Stored formats. The test file of each one opens its first fixture whole.


def test_each_version_of_each_format_has_a_fixture():
    stored = [json.loads(path.read_text("utf-8")) for path in FIXTURES.glob("*_v*.json")]
    released = {"orcaid-rules": 3, "orcaid-model": 1, "orcaid-answers": 1}
    assert {(file["format"], file["version"]) for file in stored} >= {
        (format, version + 1) for format, last in released.items() for version in range(last)
    }


@pytest.mark.parametrize(
    ("file", "obs", "actions"),
    [
        ("knn_v1_continuous.json", [[0.4, 1.5], [3.8, 0.2]], [[-0.5, 0.75], [1, 0.5]]),
        ("svm_v1_continuous.json", [[0.4, 1.5], [3.8, 0.2]], [[-0.89091, 0.77273], [2, 0.18182]]),
        ("knn_v1_masked.json", [[1, 1, 1], [1, 0, 1], [3, 1, 1], [3, 1, 0]], [0, 1, 1, 0]),
        ("svm_v1_masked.json", [[1, 1, 1], [1, 0, 1], [3, 1, 1], [3, 1, 0]], [0, 1, 1, 0]),
    ],
)
def test_a_model_that_the_release_wrote_opens_whole_and_acts_as_it_did(file, obs, actions):
    model = ox.load(FIXTURES / file)
    np.testing.assert_allclose(act(model, obs), actions, atol=1e-5)
    ox.save(model, file)
    assert Path(file).read_text() == (FIXTURES / file).read_text()


# Blocks that are no programs, and commands that cannot run here


@each("docs/usage.md text 1")
def test_every_option_of_the_synopsis_is_accepted(name):
    values = {"S": "1", "N": "2", "D": "2", "E": "0.1", "LOW": "-1", "HIGH": "1"}
    text = re.sub(r"[][]", "", PROGRAMS[name].replace("--student NAME", "--student axis"))
    *synopses, others = commands(text)
    for _, *words in synopses:
        options = [values.get(word, word).split("|") for word in words]
        for choice in range(max(map(len, options))):
            with only_parsing():
                main([word[choice % len(word)] for word in options])
    assert all(f"orcaid {command}" in all_help() for command in others[1::2])


@each("README.md sh 1", "docs/benchmarks.md sh 1")
def test_what_pip_is_asked_for_exists(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert re.search(r"\.\[(\w+)\]", PROGRAMS[name])[1] in project["optional-dependencies"]
    assert all((ROOT / file).exists() for file in re.findall(r"\S+\.txt", PROGRAMS[name]))
    assert "orcaid" in project["scripts"]


@slow
@each("docs/benchmarks.md sh 1")
def test_the_benchmarks_take_their_arguments(name, monkeypatch):
    sys.path.insert(0, str(ROOT / "bench"))
    for words in commands(PROGRAMS[name])[1:]:
        assert cannot_run(words)
        monkeypatch.setattr(sys, "argv", words[1:])
        with only_parsing():
            runpy.run_path(str(ROOT / words[1]), run_name="__main__")


@each("docs/rules.md text 1")
def test_rules_print_as_they_did(name):
    conditions = {"c1": ({"position": 1, "speed": -0.3}, 0.25), "c2": ({"contact": 1}, 0.5)}
    first = {"share": 0.75, "when": [["not c1", "c2"]]}
    second = {"share": 0.25, "when": [["c1"], ["not c2"]], "then": {"force": line(-0.25)}}
    path, force = Path("rules.json"), {"name": "force", "low": -0.5, "high": 1}
    written(path, ["position", "speed", "contact"], conditions, [([[]], second["then"])], [force])
    first["then"] = {"force": line(0.1, position=0.4, speed=2)}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"rules": [first, second]}))
    assert (str(ox.load(path)).split(), ox.load(path).size) == (PROGRAMS[name].split(), 11)


@each("docs/rules.md text 2")
def test_discrete_rules_print_as_they_did(name):
    assert PROGRAMS[name] in str(ox.load(FIXTURES / "rules_v2.json"))


# The README


@slow
@each("README.md sh 1")
def test_the_demo_prints_what_the_readme_shows(name):
    (output,) = shell(name)
    shown = PROGRAMS["README.md text 1"].partition("...\n")[2]
    for row in filter(None, shown.splitlines()):
        words = re.sub(r"-?\d+(\\?\.\d+)?", r"\\S+", re.escape(row).replace(r"\-", "-"))
        assert re.search(f"^{words.replace('rules', 'rules?')}", output, re.MULTILINE), row


_tested.add("README.md text 1")


@slow
@each("README.md python 1")
def test_the_quick_start_saves_and_exports_its_rules(name, capsys):
    rules = python(name).rules
    assert str(ox.load("rules.json")) == str(rules) in capsys.readouterr().out
    exported = runpy.run_path("policy.py")["act"]([1, 0.1, 0])
    np.testing.assert_allclose(exported, rules(np.array([1, 0.1, 0])), atol=1e-5)


@slow
@each("README.md sh 2")
def test_the_quick_start_in_the_shell(name):
    contexts.log("torque")
    distilled, evaluated, _, fitted, team = shell(name)
    assert "return ratio" in distilled and "return ratio" in evaluated and "win rate" in team
    assert "cos_theta" in Path("policy.c").read_text()
    assert fitted.startswith(str(ox.load("rules.json"))) and "torque = 2 * level" in fitted
    assert ox.load("team.json").size <= 200


@slow
@each("README.md sh 3")
def test_the_rules_are_put_to_work(name):
    contexts.pendulum_rules()
    _, verdict, search = shell(name)
    assert is_page("page.html") and "mirror" in search
    assert re.match(r"torque <= 0 +(proved|violated)", verdict)


# The pages


@slow
@each("docs/discrete.md python 1")
def test_a_team_is_distilled(name, capsys):
    if not runs_at_full_size(name):
        assert ox.simplify(fragment(name).run).size <= 200
        assert "win rate" in capsys.readouterr().out


@slow
@each("docs/discrete.md sh 1")
def test_a_team_is_distilled_in_the_shell(name):
    (output,) = shell(name)
    assert output.startswith(str(ox.load("rules.json"))) and "win rate" in output


@slow
@each("docs/environments.md python 1")
def test_an_environment_takes_keywords_and_names(name):
    env = fragment(name, my_env=contexts.tank()()).env
    assert (list(env.spec.feature_names), env.horizon) == (["level", "pump_on"], 500)


@slow
@each("docs/environments.md sh 1")
def test_a_task_of_ones_own_is_distilled(name):
    contexts.agent(contexts.tank(), policy="MultiInputPolicy")
    shell(name)
    rules = ox.load("rules.json")
    assert list(rules.spec.feature_names) == ["level", "clock"] and "clock" not in str(rules)


@slow
@each("docs/explorer.md sh 1")
def test_the_explorer_is_written(name):
    contexts.pendulum_rules()
    shell(name)
    assert is_page("page.html")


@slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="MuJoCo cannot draw")
@each("docs/explorer.md sh 2")
def test_the_explorer_is_served(name, monkeypatch):
    def serve_one_page(server):
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(urllib.request.urlopen, f"http://127.0.0.1:{server.server_port}/")
            page = pool.submit(lambda: reply.result().read().decode())
            server.handle_request()
        pages.append(page.result())
        raise KeyboardInterrupt

    pages = []
    monkeypatch.setattr(HTTPServer, "serve_forever", serve_one_page)
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    contexts.hopper_rules()
    contexts.agent("Hopper-v4")
    (output,) = shell(name)
    assert output.startswith("http://127.0.0.1:") and "qpos" in pages[0]


@each("docs/explorer.md python 1")
def test_rules_explain_a_state(name):
    names = fragment(name)
    facts, state = names.facts, np.float32([0.9, 0.2, -1])
    assert names.rules.fires(state)[facts.rule - 1] and facts.formulas
    np.testing.assert_allclose(facts.action, names.rules(state), atol=1e-5)
    assert all(
        part.name and part.text and part.holds == (part.margin >= 0) for part in facts.conditions
    )
    assert names.down.by < 0 < names.up.by and facts.rule not in (names.down.rule, names.up.rule)


@slow
@each("docs/improve.md sh 1")
def test_a_weak_agent_is_improved_in_the_shell(name):
    contexts.pendulum_rules()
    contexts.agent("Pendulum-v1")
    _, report = shell(name)
    assert ox.load("better.json").defers and "return ratio" in report


@slow
@each("docs/improve.md python 1")
def test_a_weak_agent_is_improved(name):
    contexts.agent("Pendulum-v1")
    names = fragment(name, teacher=ox.teachers.load("agent.zip"))
    assert str(names.policy.rules) == str(names.found.rules)
    winner = names.found.candidates[0]
    assert winner.mirror and winner.gain > 0 and winner.p_value <= 0.05 and winner.episodes == 32


@slow
@each("docs/judge.md sh 1")
def test_a_judge_is_asked(name, monkeypatch):
    for path in "oblique.json", "axis.json":
        contexts.pendulum_rules(path)
    Path("task.txt").write_text("Swing it up.")
    (_, variable), (_, *words) = commands(re.sub(r"[][]", "", PROGRAMS[name]))
    monkeypatch.setenv(*variable.split("="))
    words[words.index("NAME")] = "other"
    with contexts.judge_endpoint() as (address, keys):
        words[words.index("--endpoint") + 1] = address
        figures = json.loads(orcaid(*({"N": "2"}.get(word, word) for word in words)))
    answers = json.loads(Path("answers.json").read_text())["answers"]
    assert keys == ["Bearer ..."] * 8 and figures["answers"] == len(answers) == 8


@slow
@each("docs/logs.md sh 1")
def test_a_log_is_fitted_in_the_shell(name):
    contexts.log("valve", "pump", others=["time", "reward"])
    shell(name)
    np.testing.assert_allclose(ox.load("rules.json")(contexts.OBS[0]), contexts.ACTIONS[0], 0.01)


@slow
@each("docs/logs.md python 1")
def test_a_log_is_fitted(name):
    contexts.log("valve", "pump", others=["time"])
    held_out = fragment(name).tree.held_out
    assert held_out.rows == 80 and min(held_out.r_squared) > 0.99 > max(held_out.rms_error)


@slow
@each("docs/scale.md python 1")
def test_a_sweep_has_a_row_for_each_combination(name):
    names = fragment(name)
    table = names.runs.table()
    figures = "size", "mean_return", "teacher_return", "standard_error", "fidelity"
    assert {len(table[column]) for column in ("teacher", "seed", *figures)} == {2 * 3 * 2 * 8}
    assert set(table["status"]) == {"OK"} and names.rules.size <= table["max_size"][17] == 30
    assert any(Path("sweep.checkpoint").iterdir())


@slow
@each("docs/scale.md python 2")
def test_a_run_and_a_fit_take_devices(name):
    names = fragment(name)
    assert ox.simplify(names.run).size <= 30
    np.testing.assert_allclose(names.tree(contexts.OBS[0]), contexts.ACTIONS[0], 0.01)


@slow
@each("docs/teachers.md sh 1")
def test_an_agent_with_a_normaliser_is_distilled(name):
    contexts.agent("Hopper-v4", "ppo-Hopper.zip", normalizer="vecnormalize.pkl")
    (output,) = shell(name)
    assert output.startswith(str(ox.load("rules.json"))) and "return ratio" in output


@slow
@pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore::FutureWarning")
@each(*(f"docs/teachers.md python {number}" for number in range(1, 8)))
def test_each_family_makes_a_teacher(name):
    names = fragment(name, teacher=None)
    env = ox.envs.make(contexts.PENDULUM, horizon=20)
    report = ox.evaluate(names.key, env, names.rules, teacher=names.teacher)
    assert report.error_on_teacher_states > 0


@slow
@each("docs/usage.md python 1")
def test_rules_are_fine_tuned(name):
    tuned = fragment(name).tuned
    assert str(ox.load("tuned.json")) == str(tuned.rules)
    assert {"return", "teacher_return", "return_ratio", "return_interval"} < {
        *tuned.after.as_dict()
    }


@each("docs/verify.md sh 1")
def test_rules_are_verified_in_the_shell(name):
    contexts.pendulum_rules()
    ranges, verdict, radius = shell(name)
    assert "-2 <= torque <= 2" in ranges and "radius" in radius
    assert re.match(r"torque <= 0 +(proved|violated)", verdict)


@each("docs/verify.md python 1")
def test_rules_are_verified(name):
    names = fragment(name)
    assert names.verdict.status == "proved" or names.verdict.action[0] > 0
    assert names.least[0] <= names.rules(np.float32([1, 0, 0]))[0] <= names.greatest[0]


@slow
@each(*(span for span in INLINE if "(" in span and span not in OUTLINES))
def test_a_call_in_a_sentence_runs(name):
    names = contexts.names() | {"i": 0, "path": "policy.py"}
    if "run" in name:
        run = ox.distill(*map(names.get, ["key", "env", "teacher", "student", "method"]))
        names |= {"run": run, "run_or_student": run}
    result = eval(name, names)
    if name.startswith("ox.plot"):
        assert ("samples" if "over=" in name else "size") in result.axes[-1].get_xlabel()
    files = re.findall(r'"(\w+\.\w+)"', name.replace("path", '"policy.py"'))
    assert all(Path(file).stat().st_size for file in files)
    assert files or (result is not None and not np.any(getattr(result, "status", 0)))


# The examples


@slow
@each(*(f"examples/{file}" for file in ["brax_ppo.py", "sweep.py", "train_and_distil.py"]))
def test_an_example_gives_rules(name, monkeypatch, capsys):
    if not runs_at_full_size(name):
        shrinking.shrink_brax(monkeypatch)
        assert str(python(name).rules) in (output := capsys.readouterr().out)
        assert "return ratio" in output


@slow
@each("examples/gradients.py")
def test_gradients_pass_through_rules(name):
    if not runs_at_full_size(name):
        np.testing.assert_allclose(python(name).local_gains, [[-3, -0.5]], atol=0.01)


@slow
@each("examples/tour.ipynb")
def test_the_notebook_runs(name, monkeypatch):
    if not runs_at_full_size(name):
        from matplotlib import pyplot

        monkeypatch.setattr(pyplot, "show", lambda: pyplot.close("all"))
        assert str(python(name).rules) == str(ox.load("rules.json"))
        assert "orcaid_act" in Path("policy.c").read_text()


def trainer(code, **constants):
    """A training script's `train_teacher`. It writes here, and not among the bundled teachers."""
    exec(code, names := {"__name__": "trainer"})
    names |= constants | {"FOLDER": Path.cwd()}
    return names["train_teacher"]


@slow
@each("examples/train_teachers.py")
def test_a_teacher_is_trained(name, monkeypatch):
    shrinking.shrink_brax(monkeypatch)
    trainer(PROGRAMS[name])("pendulum")
    assert 0 < abs(ox.teachers.load("pendulum.npz")(np.float32([1, 0, 1]))[0]) <= 2


def check_smax_trainer(code):
    small = {"GAMES": 2, "STEPS": 8, "HIDDEN": (4,), "CHECK_EVERY": 5, "VALIDATION_GAMES": 2}
    trainer(code, **small)("2s_vs_1sc", 5)
    assert np.load("smax-2s_vs_1sc.npz")["b1"].any()  # which starts at zero
    env, teacher = ox.envs.make("smax:2s_vs_1sc"), ox.teachers.load("smax-2s_vs_1sc.npz")
    obs = np.zeros(len(env.spec.features) - len(env.spec.actions), np.float32)
    assert teacher.outputs(obs).shape == (len(env.spec.actions),)


@slow
@each("examples/train_smax_teachers.py")
def test_a_team_is_trained(name):
    check_smax_trainer(PROGRAMS[name])


@slow
def test_a_team_is_trained_by_todays_example():
    check_smax_trainer((ROOT / "examples" / "train_smax_teachers.py").read_text())
