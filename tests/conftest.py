import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("MPTRAIN_THOROUGH"):
        pytest.skip("a long test: set MPTRAIN_THOROUGH")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MPTRAIN_DATA"):
        pytest.skip("needs the real data sets: set MPTRAIN_DATA to their folder")
    return Path(os.environ["MPTRAIN_DATA"])
