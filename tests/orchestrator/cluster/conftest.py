import pytest

from testbed.local_cluster import LocalCluster


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    """Two Ray nodes that every test on a cluster shares, since they are slow to start."""
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.check_running()
    return shared_cluster
