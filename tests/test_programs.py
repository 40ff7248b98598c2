"""A process may make any number of calls."""

import subprocess
import sys

import pytest

MANY_SHAPES = """
import jax, numpy as np, orcaid_jax as ox
from orcaid_jax.core import programs

def fit(width):
    x = np.random.default_rng(0).normal(size=(30, width))
    model = ox.fit(jax.random.key(0), x, x[:, 0], ox.Knn(k=1, rows=30))
    assert model(x[3]) == np.float32(x[3, 0])
    return programs._maps()

first, second = fit(1), fit(2)
programs._MOST_MAPS = 0
print(second - first, max(fit(width) for width in range(3, 7)) - second)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory maps")
def test_old_programs_make_room_for_new_ones():
    output = subprocess.check_output([sys.executable, "-c", MANY_SHAPES], text=True)
    one_call, four_calls = map(int, output.split())
    assert four_calls < one_call
