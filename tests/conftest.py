import inspect

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.world import START, World  # noqa: E402
from warmcron.simulator.virtual_time import run_in_virtual_time  # noqa: E402


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each async test that takes `world` on virtual time."""
    world = pyfuncitem.funcargs.get("world")
    if world is None or not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    run_in_virtual_time(lambda virtual: world.play(virtual, lambda: pyfuncitem.obj(**arguments)), start=START)
    return True
