import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real faces and published tables. See docs/development.md."""
    folder = os.environ.get("FAIRSWEEP_TEST_DATA")
    if not folder:
        pytest.skip("set FAIRSWEEP_TEST_DATA to run tests on real data")
    return Path(folder).resolve()
