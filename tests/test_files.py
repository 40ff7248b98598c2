"""Saving, loading and exporting."""

import json
import os
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from support import act, random_tree

import orcaid_jax as ox

VERSION_1 = Path(__file__).parent / "fixtures" / "rules_v1.json"


@pytest.mark.parametrize("seed", range(12))
def test_saved_and_exported_rules_are_the_same_rules(seed, tmp_path):
    tree, scales = random_tree(seed)
    rules = ox.simplify(tree)
    ox.save(rules, tmp_path / "rules.json")
    loaded = ox.load(tmp_path / "rules.json")
    assert loaded.spec == rules.spec
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, rules))

    ox.export(loaded, tmp_path / "policy.py")
    exported = runpy.run_path(str(tmp_path / "policy.py"))["act"]
    obs = np.float32(np.random.default_rng(seed).normal(size=(300, 3)) * scales)
    np.testing.assert_allclose([exported(row) for row in obs], act(rules, obs), atol=1e-5)


def test_a_version_1_file_opens_whole(tmp_path):
    rules = ox.load(VERSION_1)
    obs = [[0, 1, 0], [1, 0, 0], [1, 0, 1], [100, 0, 0]]
    np.testing.assert_allclose(act(rules, obs), [[-0.25, 0], [0.5, -3], [-0.25, 0], [1, -300]])
    ox.save(rules, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(VERSION_1.read_text())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_editor_opens(encoding, tmp_path):
    (tmp_path / "rules.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert str(ox.load(tmp_path / "rules.json")) == str(ox.load(VERSION_1))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 4', "version 4 is newer"),
        ('"orcaid-rules"', '"other"', "not a file of rules"),
        ('"at_most": 0.5', '"at_most": NaN', "conditions.c2.at_most"),
        ('"at_most": 0.5', '"at_most": "0,5"', "conditions.c2.at_most"),
        ('"at_most": 0.5', '"at_most": 0.5, "at_most": 1', "'at_most' occurs 2 times"),
        ('"at_most": 0.5', '"at_most": 0.5, "at_least": 0', "conditions.c2.at_least"),
        ('{"contact": 1.0}', '{"contacts": 1.0}', "no feature named 'contacts'"),
        ('["not c2"]', '["not c9"]', "rules.2.when: there is no condition named 'c9'"),
        ('["not c2"]', '["not c2", "c2"]', "one condition twice"),
        ('"c2": {', '"not c2": {', "cannot start with 'not '"),
        ('"name": "brake"', '"name": "horn"', "expected the actions"),
        ("\n}", "", "not valid JSON"),
    ],
)
def test_a_damaged_file_is_refused_by_name(old, new, cause, tmp_path):
    (tmp_path / "rules.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ox.OrcaidError, match=cause):
        ox.load(tmp_path / "rules.json")


@pytest.mark.parametrize("write", [ox.save, ox.export])
def test_an_interrupted_write_leaves_the_old_file(write, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (tmp_path / "old.py").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(ox.load(VERSION_1), tmp_path / "old.py")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("old.py", "old")]


def test_a_rule_written_by_hand_needs_no_share_or_zeros(tmp_path):
    document = json.loads(VERSION_1.read_text())
    then = {"force": {"offset": 0.75}, "brake": {"weights": {"speed": 2}}}
    document["rules"].insert(0, {"when": [["not c2"]], "then": then})
    (tmp_path / "rules.json").write_text(json.dumps(document))
    ox.save(ox.load(tmp_path / "rules.json"), tmp_path / "rules.json")
    rules = ox.load(tmp_path / "rules.json")
    assert "Rule 1\n" in str(rules)
    np.testing.assert_allclose(act(rules, [[0, -1, 1]]), [[0.75, -2]])


def test_a_small_file_that_would_fill_the_memory_is_refused(tmp_path):
    names = [f"v{i}" for i in range(1024)]
    document = json.loads(VERSION_1.read_text()) | {
        "features": [{"name": name} for name in names],
        "actions": [{"name": name} for name in names],
        "rules": [{"when": [[]], "then": {name: {} for name in names}}] * 40,
    }
    (tmp_path / "rules.json").write_text(json.dumps(document))
    with pytest.raises(ox.OrcaidError, match="more than the limit"):
        ox.load(tmp_path / "rules.json")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ox.OrcaidError, match=r"suffix must be \.py"):
        ox.export(ox.load(VERSION_1), tmp_path / "policy.exe")
