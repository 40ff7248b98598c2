"""The page on extending the library, and its examples, run as written."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_a_student_of_ones_own():
    names = example("own_student")
    assert names["run"].policy.size == 6 and names["report"].return_ratio > 0.95


def test_a_method_of_ones_own():
    names = example("own_method")
    np.testing.assert_array_equal(names["run"].history.rows, 2000 + 2500 * np.arange(6))
    assert names["report"].return_ratio > 0.85


def test_scikit_learn_as_a_student():
    names = example("sklearn_student")
    assert (
        names["reports"]["linear"].return_ratio < 0.5 < 0.9 < names["reports"]["CART"].return_ratio
    )
    assert names["run"].policy.estimator.get_n_leaves() == 200


def test_the_page():
    page = (ROOT / "docs" / "extending.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["curves"]["mean_return"].shape == (3,)
    assert names["loss"] < names["losses"].mean()
    assert names["run"].history.rows.tolist() == [500] * 3
