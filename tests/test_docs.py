"""The README and the examples run as written."""

import re
import runpy
from pathlib import Path

import jax
import pytest

import orcaid_jax as ox

ROOT = Path(__file__).parents[1]


def test_the_readme_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {})
    rules = ox.load("rules.json")
    assert rules.size <= 30
    assert str(rules) in capsys.readouterr().out
    assert -2 <= runpy.run_path("policy.py")["act"]([1, 0, 0])[0] <= 2


@pytest.mark.slow
def test_the_discrete_example_runs(capsys):
    page = (ROOT / "docs" / "discrete.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {"jax": jax, "ox": ox})
    assert ox.simplify(names["run"]).size <= 200
    assert float(re.search(r"win rate +([\d.]+)%", capsys.readouterr().out)[1]) > 40


TEACHER_EXAMPLES = re.findall(
    r"```python\n(import .*?)```", (ROOT / "docs" / "teachers.md").read_text(), re.DOTALL
)


@pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore::FutureWarning")
@pytest.mark.parametrize("code", TEACHER_EXAMPLES, ids=lambda code: code.split()[1])
def test_each_familys_example_makes_a_teacher(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, names := {"jax": jax, "ox": ox})
    env = ox.envs.make("gymnax:Pendulum-v1", horizon=20)
    report = ox.evaluate(
        jax.random.key(0), env, lambda obs: 0.0, teacher=names["teacher"], episodes=2
    )
    assert 0 < report.error_on_teacher_states <= 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Brax System")
@pytest.mark.parametrize("example", ["gymnax_pendulum.py", "brax_ppo.py"])
def test_an_example_gives_rules_that_work(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example))
    assert float(re.search(r"return ratio +([\d.]+)%", capsys.readouterr().out)[1]) > 85
