import pytest

from tests.web.support import obedient, serving


@pytest.fixture(scope="module")
def _shared_site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("web")) as visitor:
        yield visitor


@pytest.fixture
def site(_shared_site):
    """One daemon serves many tests, and is put back at rest after each."""
    yield _shared_site
    _shared_site.warmcron.sim.model = obedient
    for schedule in _shared_site.get("/api/status").json()["schedules"]:
        _shared_site.post(f"/api/schedules/{schedule['schedule_id']}/resume")
        for run in schedule["live"]:
            path = f"/api/occurrences/{run['occurrence_id']}/cancel"
            _shared_site.ask(path, "POST", headers=_shared_site.bearer)
            _shared_site.ended(run["occurrence_id"])


@pytest.fixture
def own_site(tmp_path, existing_journal):
    with serving(tmp_path) as visitor:
        yield visitor
