"""The README and the examples run as written."""

import doctest
import inspect
import json
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot

import orcaid_jax as ox

ROOT = Path(__file__).parents[1]
API = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
PUBLIC = {f"{module}.{name}": thing for module, name, thing in API["public_names"]()}


@pytest.mark.slow
def test_the_readme_code_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {})
    rules = ox.load("rules.json")
    assert rules.size <= 30
    assert str(rules) in capsys.readouterr().out
    assert runpy.run_path("policy.py")["act"]([1, 0.5])[0] == pytest.approx(-3, abs=0.1)


@pytest.mark.slow
def test_the_discrete_example_runs(capsys):
    page = (ROOT / "docs" / "discrete.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {"jax": jax, "ox": ox})
    assert ox.simplify(names["run"]).size <= 200
    assert float(re.search(r"win rate +([\d.]+)%", capsys.readouterr().out)[1]) > 40


TEACHER_EXAMPLES = re.findall(
    r"```python\n(import .*?)```", (ROOT / "docs" / "teachers.md").read_text(), re.DOTALL
)


@pytest.mark.slow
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
@pytest.mark.parametrize(
    "example", ["sweep.py", "own_loop.py", "train_and_distil.py", "brax_ppo.py"]
)
def test_an_example_gives_rules_that_work(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example))
    assert min(map(float, re.findall(r"return ratio +([\d.]+)%", capsys.readouterr().out))) > 85


@pytest.mark.slow
def test_gradients_pass_through_rules():
    names = runpy.run_path(str(ROOT / "examples" / "gradients.py"))
    np.testing.assert_allclose(names["local_gains"], [[-3, -0.5]], atol=0.01)
    np.testing.assert_allclose(names["damped"].gains[:, 0, 1], -1, atol=0.02)


@pytest.mark.slow
def test_the_notebook_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: pyplot.close("all"))
    cells = json.loads((ROOT / "examples" / "tour.ipynb").read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert float(re.search(r"return ratio +([\d.]+)%", capsys.readouterr().out)[1]) > 85
    assert "orcaid_act" in (tmp_path / "policy.c").read_text()


def test_the_api_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == API["page"](), "run docs/write_api.py"


def test_every_public_function_has_an_example():
    functions = {name: thing for name, thing in PUBLIC.items() if not inspect.isclass(thing)}
    assert [name for name, thing in functions.items() if ">>>" not in thing.__doc__] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"jax": jax, "jnp": jnp, "np": np, "ox": ox, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for target, _, anchor in re.findall(
        r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text("utf-8")
    ):
        other = page.parent / target if target else page
        assert other.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", other.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
