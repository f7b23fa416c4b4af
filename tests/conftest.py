import pytest
from synthetic import make_views


@pytest.fixture
def binary():
    return make_views(80)


@pytest.fixture
def multiclass():
    return make_views(120, n_classes=4)


@pytest.fixture(scope="module")
def client():
    """A real cluster of two processes, started anew for each file that asks for it."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
