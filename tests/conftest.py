import inspect

import pytest
import sqlalchemy as sa

pytest.register_assert_rewrite("tests.support")

from tests.support import postgres  # noqa: E402
from tests.support.world import START, World  # noqa: E402
from warmcron.simulator.virtual_time import run_in_virtual_time  # noqa: E402

ON_BOTH_DATABASES = ("runs", "scheduling", "store")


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
        with request.getfixturevalue("postgres_server").database() as url:
            yield url


def pytest_generate_tests(metafunc):
    if "database_url" in metafunc.fixturenames and metafunc.definition.path.parent.name in ON_BOTH_DATABASES:
        metafunc.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def world(tmp_path, database_url):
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
