"""The README and the examples run as written."""

import re
import runpy
from pathlib import Path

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
@pytest.mark.filterwarnings("ignore:Brax System")
@pytest.mark.parametrize("example", ["gymnax_pendulum.py", "brax_ppo.py"])
def test_an_example_gives_rules_that_work(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example))
    assert float(re.search(r"return ratio +([\d.]+)%", capsys.readouterr().out)[1]) > 85
