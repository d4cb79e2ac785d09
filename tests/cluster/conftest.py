import pytest

from tests.cluster.support import cluster_on
from tests.support.postgres import Server


@pytest.fixture
def url(postgres_server):
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def cluster(url, tmp_path):
    with cluster_on(url, tmp_path) as cluster:
        yield cluster


@pytest.fixture
def warmcron(cluster):
    """Commands run from a machine that has no daemon."""
    return cluster.warmcron


@pytest.fixture
def own_server(postgres_server):
    """One that a test may crash."""
    with Server(durable=True) as server:
        yield server
