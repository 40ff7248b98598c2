import gc
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def room_for_programs():
    """Each compiled program takes thousands of memory maps, and XLA crashes at Linux's 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and len(maps.read_bytes().splitlines()) > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def public_teachers():
    folder = Path(__file__).parents[2] / "shared" / "teachers"
    if not folder.is_dir():
        pytest.skip("the public teachers are not beside this checkout")
    return folder
