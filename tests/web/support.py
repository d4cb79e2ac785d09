"""A visitor of the real daemon's server, which always listens on a free port."""

from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx2
import pytest

from tests.support.command import PATIENCE, command_in, until
from tests.support.results import report
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.web.access import published
from warmcron.web.sidecar import web

FREE_PORT = '[web]\nlisten = "127.0.0.1:0"\n'
CONFIG = f"""{FREE_PORT}
[tools.deploy]
description = "Deploys."
command = ["echo", "deployed", "{{what}}"]
parameters = {{ what = {{ type = "string" }} }}
approval = true

[tools.sensor]
description = "Asks a device."
device = true
"""
PURGE = """
[tools.purge]
description = "Deletes old backups."
command = ["echo", "purge", "{path}", "--days={days}", "--force={force}"]
parameters.days = { type = "integer" }
parameters.path = { type = "string", default = "/srv/backups" }
parameters.force = { type = "boolean", default = true }
approval = true
"""
SCRIPT = "\n".join([*(f"echo step {number}" for number in range(11)), "# only looks", "rm -f old.log"])
PLAIN_HTTP = {"trust_env": False, "verify": False}  # or each request would parse the machine's certificates
AS_BROWSER = {"Accept": "text/html"}
on_both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def obedient(asked):
    """Calls the one tool that it has, and reports what came back."""
    if asked.results:
        return Say(finish(f"Got: {asked.results[0].text}"))
    if "deploy" in asked.tool_names:
        return Say(tool_use("deploy", what="v2"))
    return Say(tool_use("sensor")) if "sensor" in asked.tool_names else Say(finish("Done."))


class Visitor:
    def __init__(self, warmcron, daemon, state=".warmcron"):
        self.warmcron, self.daemon = warmcron, daemon
        until(lambda: daemon.events("web.listening"))
        access = published(warmcron.root / state)
        self.address, self.token, self.link = access.address, access.token, access.link
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def ask(self, path, method="GET", **options):
        """With no token, unless the options give one."""
        return httpx2.request(method, self.address + path, timeout=PATIENCE, **PLAIN_HTTP, **options)

    def get(self, path, status=200):
        response = self.ask(path, headers=self.bearer)
        assert response.status_code == status, response.text
        return response

    def post(self, path, status=200, **options):
        response = self.ask(path, "POST", headers=self.bearer, **options)
        assert response.status_code == status, response.text
        return response.json()

    def start(self, name):
        return self.post(f"/api/schedules/{name}/run", 202)["occurrence_id"]

    def ended(self, key):
        return until(lambda: (shown := self.get(f"/api/occurrences/{key}").json())["ended_at"] and shown)

    def reported(self, text, data, files):
        """Runs `report` to a result with these files, each content by its name, and returns its id."""
        folder = self.warmcron.root / "figures"
        folder.mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        self.warmcron.script(report(text, data=data, files=list(files)))
        return self.ended(self.start("report"))["occurrence_id"]

    def waiting(self, name):
        """Starts a run, and returns the request that it stops at."""
        key = self.start(name)
        return until(
            lambda: [each for each in self.get("/api/approvals").json() if each["occurrence_id"] == key]
        )[0]


@contextmanager
def serving(root, **environ):
    with command_in(root) as warmcron:
        warmcron.configure(CONFIG)
        warmcron.schedule()
        warmcron.schedule('tools = ["deploy"]', "release")
        warmcron.schedule('tools = ["sensor"]', "measure")
        warmcron.schedule('result_schema = {}\nworkspace = "figures"', "report")
        warmcron.schedule('tools = ["shell"]\ninputs = { days = 7, note = "a\\nb" }', "tidy")
        warmcron.schedule("limits.daily_usd = 0.0001", "unfunded")
        warmcron.sim.model = obedient
        yield Visitor(warmcron, warmcron.daemon(**environ))


@asynccontextmanager
async def visiting(world):
    """A client with the token, for a daemon on virtual time."""
    async with world.daemon(web):
        while not (access := published(world.store.state_dir)):  # noqa: ASYNC110
            await anyio.sleep(0.01)
        bearer = {"Authorization": f"Bearer {access.token}"}
        async with httpx2.AsyncClient(
            base_url=access.address, headers=bearer, trust_env=False, timeout=None
        ) as client:
            yield client
