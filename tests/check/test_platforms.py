"""`check --live` on each cloud's wire format."""

import pytest

from tests.check.support import check, detail, standing, with_verdict
from tests.support import clouds
from tests.support.clouds import Bedrock, Foundry, Vertex
from warmcron.views.endpoints import endpoints

pytestmark = pytest.mark.filterwarnings("ignore:The load_credentials_from_dict method")
MODEL = "claude-sonnet-5-5"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    clouds.isolate(monkeypatch, tmp_path)


@pytest.mark.parametrize("kind", [Bedrock, Vertex, Foundry])
async def test_a_cloud_passes_all_that_it_has_and_its_findings_are_its_own(world, kind):
    direct = dict(world.environ)
    async with kind(world).serve() as front:
        world.configure(f'[runtime]\nprovider = "{kind.provider}"')
        world.schedule('ready_within = "6h"')
        report = await check(world, waits=True)
        assert (with_verdict(report, "failed"), with_verdict(report, "not_tested")) == (set(), {"batches"})
        assert detail(report, "batches") == "This endpoint is known to lack it."

        front.takes_pings = False
        await check(world)
        shown = world.store.query(lambda tx: endpoints(tx, world.catalog()))[MODEL]
        assert "batches" in shown.lacks
        assert [each.assumption for each in shown.failures] == ["ping"]
    world.environ = direct
    world.configure()
    assert not standing(world)
