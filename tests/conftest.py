from pathlib import Path

import pytest
from hypothesis import settings

from orcaid_jax.core import programs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def room_for_programs(monkeypatch):
    """Drop programs between tests, and not within one that counts its compilations."""
    programs.make_room()
    monkeypatch.setattr(programs, "_MOST_MAPS", 55_000)


@pytest.fixture
def public_teachers():
    folder = Path(__file__).parents[2] / "shared" / "teachers"
    if not folder.is_dir():
        pytest.skip("the public teachers are not beside this checkout")
    return folder
