"""Exported rules, run by a C compiler, a bare Python, ONNX Runtime, a Markdown parser and LaTeX."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import onnx
import pytest
from exporters import in_c, in_onnx, in_python
from markdown_it import MarkdownIt
from support import FIXTURES, act, random_tree, spec_of, tree_of

import orcaid_jax as ox
from orcaid_jax.core.spec import Spec, variables
from orcaid_jax.rules.text import quoted

NAMES = [
    *("pole angle", "pole_angle", "pole-angle", "θ̇", "ω²", "größe", "温度", "if", "float", "x[0]"),
    *('"""; raise SystemExit(3) #', "*/ int x; /*", "ends in \\", "trigraph ??/", "coding: rot13"),
    *("`a`` | <b>**c**</b> [d](e)", r"$\input{nothing}%&#_^~", "{x} %s", "^^M !` --"),
]


@pytest.fixture(params=[in_c, in_python, in_onnx])
def exported(request, tmp_path):
    return lambda rules: request.param(rules, tmp_path)


def fired(rules, obs):
    return 1 + np.argmax(jax.jit(jax.vmap(rules.fires))(np.float32(obs)), axis=1)


def dense_rules(seed):
    """As large as HalfCheetah's: 17 features, 6 actions and depth 5."""
    rng = np.random.default_rng(seed)
    shapes = {"weights": (31, 17), "thresholds": 31, "gains": (32, 6, 17), "offsets": (32, 6)}
    numbers = {name: (0.3 * rng.normal(size=shape)).round(3) for name, shape in shapes.items()}
    return ox.simplify(tree_of(spec_of(17, 6, (-1, 1)), region=range(32), **numbers))


def test_100_000_states_get_the_librarys_rule_and_actions(exported):
    rules, obs = dense_rules(0), np.random.default_rng(1).normal(size=(100_000, 17))
    rule, actions = exported(rules)(obs)
    assert len(set(rule)) > 20
    np.testing.assert_array_equal(rule, fired(rules, obs))
    np.testing.assert_allclose(actions, act(rules, obs), atol=2e-5, rtol=0)


def test_the_library_and_plain_c_put_a_boundary_on_the_same_side(tmp_path):
    rng, weights = np.random.default_rng(0), np.array([1.3, -0.7, 0.11])
    numbers = {"weights": [weights], "thresholds": [0.37], "offsets": [[1], [2]]}
    rules = ox.simplify(tree_of(spec_of(3, 1), region=[0, 1], **numbers))
    obs = rng.normal(size=(400, 3)).round(2)
    obs[:, 0] = (0.37 - obs[:, 1:] @ weights[1:]) / weights[0]
    rule, actions = in_c(rules, tmp_path)(obs)
    assert set(rule) == {1, 2}
    np.testing.assert_array_equal([rules(row) for row in obs], actions)
    np.testing.assert_array_equal(rules(obs), actions)


@pytest.mark.parametrize("seed", range(4))
def test_a_state_on_a_boundary_gets_a_neighbouring_rule(exported, seed):
    tree, scales = random_tree(seed)
    rules, rng = ox.simplify(tree), np.random.default_rng(seed)
    conditions = rng.integers(len(rules.thresholds), size=3000)
    normals, limits = np.float64(rules.weights)[conditions] * scales, rules.thresholds[conditions]
    points = rng.normal(size=(3000, 3))
    step = normals / np.sum(normals**2, axis=1, keepdims=True)
    points -= step * (np.sum(points * normals, axis=1) - np.float64(limits))[:, None]
    rule, actions = exported(rules)(points * scales)
    sides = [fired(rules, (points + 1e-5 * side * step) * scales) for side in (-1, 1)]
    assert np.any(sides[0] != sides[1])
    assert np.all((rule == sides[0]) | (rule == sides[1]))
    formulas = np.einsum("naf,nf->na", np.float64(rules.gains)[rule - 1], points * scales)
    expected = np.clip(formulas + rules.offsets[rule - 1], *rules.spec.action_bounds)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


BAD_STATES = [[np.nan, 0, 0], [1, np.inf, 0], [1, 0, -np.inf]]


def test_a_bad_state_or_a_gap_gives_rule_0_and_nans_and_the_first_rule_wins(exported, tmp_path):
    document = json.loads((FIXTURES / "rules_v1.json").read_text())
    document["conditions"]["unused"] = {"weights": {}, "at_most": 0}
    document["rules"][0]["when"] = [["not c1"]]
    document["rules"][1]["when"] = [["not c2"]]
    (tmp_path / "edited.json").write_text(json.dumps(document))
    rules, obs = ox.load(tmp_path / "edited.json"), [*BAD_STATES, [0, 0, 0], [1, 0, 1], [0, 0, 1]]
    rule, actions = exported(rules)(obs)
    assert list(rule) == [0, 0, 0, 0, 1, 2]
    assert np.isnan(actions[:4]).all()
    np.testing.assert_allclose(actions, act(rules, obs), atol=1e-6)


def test_fast_math_does_not_remove_the_check(tmp_path):
    rules = ox.load(FIXTURES / "rules_v1.json")
    rule, actions = in_c(rules, tmp_path, "-ffinite-math-only")(BAD_STATES)
    assert not rule.any()
    assert np.isnan(actions).all()


def test_a_lone_constant_rule_runs(exported):
    rules = ox.simplify(tree_of(spec_of(2, 2), region=[0], offsets=[[0, 1e-7]]))
    rule, actions = exported(rules)([[1, 2]])
    np.testing.assert_allclose(np.append(rule, actions), [1, 0, 1e-7])


def test_the_c_program_swings_up_a_gymnasium_pendulum(tmp_path):
    decide = in_c(ox.load(FIXTURES / "pendulum.json"), tmp_path)
    env = gymnasium.make("Pendulum-v1")
    obs, _ = env.reset(seed=2)
    assert obs[0] < 0.5
    for _ in range(200):
        obs, *_ = env.step(decide([obs])[1][0])
    assert obs[0] > 0.95


@pytest.fixture
def named():
    weights = np.arange(1, len(NAMES) + 1) * 1e-6
    numbers = {
        "weights": [weights],
        "gains": np.ones((2, len(NAMES), len(NAMES))) * [[[1]], [[-2]]],
    }
    rules = ox.simplify(tree_of(spec_of(len(NAMES), len(NAMES)), region=[0, 1], **numbers))
    features, actions = (variables(kind, len(NAMES), NAMES) for kind in ("feature", "action"))
    return replace(rules, spec=Spec(features, actions))


def test_no_name_changes_what_a_program_does(exported, named):
    obs = np.random.default_rng(0).normal(size=(20, len(NAMES)))
    np.testing.assert_allclose(list(exported(named)(obs))[1], act(named, obs), atol=1e-4)


def test_programs_keep_the_names_and_python_needs_no_package(named, tmp_path):
    for suffix in "py", "onnx", "c":
        ox.export(named, tmp_path / f"policy.{suffix}")
    program = "exec(open('policy.py', 'rb').read()); print(ascii(FEATURES))"
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], cwd=tmp_path)
    assert output.decode().strip() == ascii(NAMES)
    assert json.loads(onnx.load(tmp_path / "policy.onnx").metadata_props[0].value) == NAMES
    assert all(quoted(name) in (tmp_path / "policy.c").read_text("utf-8") for name in NAMES)


def test_in_markdown_names_are_code_and_never_markup(named, tmp_path):
    ox.export(named, tmp_path / "rules.md")
    blocks = MarkdownIt().enable("table").parse((tmp_path / "rules.md").read_text("utf-8"))
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    condition = next(span.content for span in spans if span.type == "code_inline")
    assert condition.startswith('1e-06 * "pole angle" + 2e-06 * pole_angle')
    assert all(quoted(name) in condition for name in NAMES)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_and_typesets_names_as_text(named, tmp_path):
    ox.export(named, tmp_path / "rules.tex")
    source = (tmp_path / "rules.tex").read_text("ascii")
    assert r"$\dot{\theta}$" in source
    assert r"1 \times 10^{-6} \cdot" in source
    trace = r"\tracingoutput=1 \showboxbreadth=99999 \showboxdepth=9 \input{rules}"
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-jobname=rules", trace]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    log = (tmp_path / "rules.log").read_text("latin-1").splitlines()
    typeset = "".join(line[-1] for line in log if "/cmtt/m/n/10 " in line and line.startswith("."))
    assert all(quoted(name).replace(" ", "") in typeset for name in NAMES if name.isascii())
