"""Fit 40 logs of different widths in one process, and print its peak memory. The target is 4 GB.

python bench/many_fits.py
"""

import jax
import numpy as np
from measures import peak_gigabytes

import orcaid_jax as ox

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for width in range(1, 41):
        obs = rng.normal(size=(2000, width))
        rules = ox.simplify(ox.fit(jax.random.key(0), obs, np.abs(obs[:, 0])))
        print(f"{width} features: size {rules.size}, peak {peak_gigabytes():.2f} GB", flush=True)
