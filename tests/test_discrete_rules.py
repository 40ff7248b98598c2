"""Discrete rules as text, as a file and as programs."""

import json
import shutil
import subprocess
from dataclasses import replace

import jax
import numpy as np
import pytest
from doors import doors
from exporters import in_c, in_onnx, in_python
from markdown_it import MarkdownIt
from support import FIXTURES, act, choice_spec, tree_of

import orcaid_jax as ox
from orcaid_jax.core.spec import variables

TEXT = """\
Conditions
  c1: health <= 0.2

Rule 1 (90.0% of states)
  if   not c1
  then choose by score:
       flee   =              -2 * distance + 0.5
       attack = 1.5 * health               - 0.5

Rule 2 (10.0% of states)
  if   c1
  then flee

The highest score wins, and the first among equals. Scores not shown are 0.
Only legal actions count.
Where a rule's one action is not legal, the first legal one is taken.
Actions, numbered from 0: flee, wait, attack"""


def test_the_text_says_what_the_rules_do():
    rules = ox.load(FIXTURES / "rules_v2.json")
    assert (str(rules), rules.size) == (TEXT, 1 + 2 + 4 + 1)
    cases = {(1, 1, 1, 1, 1): 2, (1, 1, 1, 1, 0): 1, (1, 0.25, 1, 1, 0): 0, (0, 1, 0, 1, 1): 1}
    assert act(rules, list(cases)).tolist() == list(cases.values())
    with pytest.raises(ox.OrcaidError, match="2 features and then 3 flags"):
        rules([1, 1])


@pytest.mark.parametrize("name", ["rules_v2.json", "knn_v1.json", "svm_v1.json"])
def test_a_saved_file_opens_and_saves_unchanged(name, tmp_path):
    model = ox.load(FIXTURES / name)
    ox.save(model, tmp_path / name)
    assert (tmp_path / name).read_text() == (FIXTURES / name).read_text()
    assert model.spec.masked or (model([1.9]), model([2.1])) == (0, 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"then": "flee"', '"then": "fly"', "rules.2.then: there is no action named 'fly'"),
        ('"then": "flee"', '"then": 0', "at rules.2.then: "),
        ('"attack": {"w', '"hit": {"w', "rules.1.then: there is no action named 'hit'"),
        ('"offset": 0.5', '"offset": "0.5"', "at rules.1.then.flee.offset: it should be a number"),
        ('"then": "flee"', '"then": {}', "name an action"),
        ('{"name": "flee"}, {"name": "wait"}', '{"name": "wait"}, {"name": "flee"}', "end with"),
        ('"discrete": true,', "", "a mask needs discrete actions"),
        ('{"name": "wait"}', '{"name": "wait", "low": 0}', "discrete actions have no bounds"),
    ],
)
def test_a_bad_edit_is_named(old, new, cause, tmp_path):
    (tmp_path / "r.json").write_text((FIXTURES / "rules_v2.json").read_text().replace(old, new))
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.load(tmp_path / "r.json")


def coarse_rules(masked):
    """Halves everywhere, so that float32 is exact and scores often tie."""
    rng, spec = np.random.default_rng(0), choice_spec(3, 4, masked)
    width = len(spec.features)
    shapes = {"weights": (7, width), "thresholds": 7, "gains": (8, 4, width), "offsets": (8, 4)}
    numbers = {name: rng.integers(-2, 3, shape) / 2 for name, shape in shapes.items()}
    numbers["gains"][::2], numbers["offsets"][::2] = 0, np.eye(4)
    return ox.simplify(tree_of(spec, region=range(8), **numbers))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("export", [in_c, in_python, in_onnx])
def test_programs_make_the_librarys_choices(export, masked, tmp_path):
    rules, rng = coarse_rules(masked), np.random.default_rng(1)
    obs = np.hstack([rng.integers(-6, 7, (20_000, 3)) / 2, rng.random((20_000, 4 * masked)) < 0.6])
    obs[:3, 0] = np.nan, np.inf, -np.inf
    rule, chosen = export(rules, tmp_path)(obs)
    np.testing.assert_array_equal(chosen, act(rules, obs))
    stuck = (np.arange(20_000) < 3) | (masked & ~obs[:, 3:].any(axis=1))
    np.testing.assert_array_equal(chosen == -1, stuck)
    fires = jax.vmap(rules.fires)(np.float32(obs))
    np.testing.assert_array_equal(rule, ~stuck * (1 + fires.argmax(axis=1)))
    assert len(set(chosen)) == 5


def test_action_names_stay_text(tmp_path):
    names = ["<b>go</b> `x`", "*/ ends in \\", r"$\input{nothing}%", '"""; exit(3) #']
    rules = coarse_rules(False)
    rules = replace(rules, spec=replace(rules.spec, actions=variables("action", 4, names)))
    for export in in_c, in_python:
        _, chosen = export(rules, tmp_path)(np.ones((1, 3)))
        assert chosen == rules(np.ones(3))
    ox.save(rules, tmp_path / "r.json")
    assert str(ox.load(tmp_path / "r.json")) == str(rules)
    assert json.loads((tmp_path / "r.json").read_text())["version"] == 2
    ox.export(rules, tmp_path / "r.md")
    page = MarkdownIt().render((tmp_path / "r.md").read_text())
    assert "<b>" not in page and "then <code>&quot;&lt;b&gt;go" in page
    ox.export(rules, tmp_path / "r.tex")
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "r.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.slow
def test_fine_tuning_moves_conditions_and_leaves_whole_actions_whole():
    env = doors(masked=False)
    tree = tree_of(
        env.spec, weights=[[1, 0]], thresholds=[0.9], region=[0, 1], offsets=np.eye(3)[[1, 0]]
    )
    tuned = ox.finetune(jax.random.key(0), env, tree, generations=30)
    assert tuned.after.mean_return > tuned.before.mean_return + 0.5
    assert tuned.rules.names_action.all() and tuned.rules.thresholds[0] < 0.6
