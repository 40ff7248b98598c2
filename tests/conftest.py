from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def public_teachers():
    folder = Path(__file__).parents[2] / "shared" / "teachers"
    if not folder.is_dir():
        pytest.skip("the public teachers are not beside this checkout")
    return folder
