import gc
import inspect
import os
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa

pytest.register_assert_rewrite("tests.support", "tests.web.support")

from tests.support import postgres  # noqa: E402
from tests.support.world import START, World  # noqa: E402
from warmcron import proxies  # noqa: E402
from warmcron.simulator.virtual_time import run_in_virtual_time  # noqa: E402
from warmcron.store.store import Store  # noqa: E402

ON_BOTH_DATABASES = ("runs", "scheduling", "store")
MOST_WORKERS = 8  # each has a PostgreSQL server, and may have a browser


def pytest_xdist_auto_num_workers(config):
    """Two more than the cores, since some tests wait. None for `-k` or one file, which they would delay."""
    if config.option.keyword or (len(config.args) == 1 and not Path(config.args[0]).is_dir()):
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + 2, MOST_WORKERS)


def pytest_sessionstart():
    # At the default of 700, the collector keeps walking every module and test that has been loaded.
    gc.set_threshold(50_000)
    for name in proxies.VARIABLES:  # or requests to loopback would go to this machine's proxy
        os.environ.pop(name, None)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.PROGRAMS:
        pytest.skip("WARMCRON_TEST_POSTGRES does not name the folder of PostgreSQL's programs")
    with postgres.Server() as server:
        yield server


@pytest.fixture
def database_url(request):
    """None stands for SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        yield None
    else:
        server = request.getfixturevalue("postgres_server")
        with server.journal() if "world" in request.fixturenames else server.database() as url:
            yield url


def pytest_generate_tests(metafunc):
    if "database_url" in metafunc.fixturenames and metafunc.definition.path.parent.name in ON_BOTH_DATABASES:
        metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def migrated_state(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated") / "state"
    Store(folder).close()
    return folder


@pytest.fixture
def existing_journal(tmp_path, migrated_state):
    """Spares a real process the migrations, in a test that is not about a first start."""
    shutil.copytree(migrated_state, tmp_path / ".warmcron")


@pytest.fixture
def world(tmp_path, database_url, migrated_state, monkeypatch):
    """Its journal is a copy of a migrated one. A test of migration opens a store of its own."""
    # It speaks plain HTTP, and each client would otherwise parse the machine's bundle of certificates.
    monkeypatch.setenv("SSL_CERT_DIR", str(migrated_state))
    if not database_url:
        shutil.copytree(migrated_state, tmp_path / ".warmcron")
    return World(tmp_path, database_url)


@pytest.fixture
def steps():
    """Gains an entry for each thousand steps of SQLite's engine."""
    counted = []

    def count(connection, _record):
        connection.set_progress_handler(lambda: counted.append(1), 1000)

    sa.event.listen(sa.pool.Pool, "connect", count)
    yield counted
    sa.event.remove(sa.pool.Pool, "connect", count)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each async test that takes `world` on virtual time."""
    world = pyfuncitem.funcargs.get("world")
    if world is None or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    run_in_virtual_time(lambda virtual: world.play(virtual, lambda: pyfuncitem.obj(**arguments)), start=START)
    return True
