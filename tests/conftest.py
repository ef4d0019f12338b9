import gc
import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from analysis.results.mlflow_runs import PRIVATE_MLFLOW

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share fixtures go to one process. The cluster's take longest, so they go first."""
    items.sort(key=lambda item: item.path.parent.name != "cluster")
    for item in items:
        on_cluster = item.path.parent.name == "cluster"
        item.add_marker(pytest.mark.xdist_group("cluster" if on_cluster else item.path.stem))
    # Or each full collection would walk all that torch, Ray and MLflow have imported.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def shared_cores():
    """Test processes run side by side, so each takes one thread."""
    with pytest.MonkeyPatch.context() as patch, threadpool_limits(1):
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def unconfigured_log():
    """A command makes its whole process print the log. No later test inherits that."""
    log = logging.getLogger("fairsweep")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real faces and published tables. See docs/development.md."""
    folder = os.environ.get("FAIRSWEEP_TEST_DATA")
    if not folder:
        pytest.skip("set FAIRSWEEP_TEST_DATA to run tests on real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reaches the user's cluster, MLflow server or cache, and none sends telemetry."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI"):
            patch.delenv(name, raising=False)
        for name, value in PRIVATE_MLFLOW.items():
            patch.setenv(name, value)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
