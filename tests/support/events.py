"""Requests in the shapes that GitHub and Alertmanager give them, and a sender on virtual time."""

import hmac
import json
import re
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import anyio
import httpx2

from warmcron.web.access import published
from warmcron.web.sidecar import web

SECRET = "dummy-hook-secret-0123456789"
HOOK = 'webhook = { secret = "${HOOK_SECRET}" }'
BEARER = {"Authorization": f"Bearer {SECRET}"}

PULL_REQUEST = {
    "action": "opened",
    "number": 42,
    "pull_request": {
        "html_url": "https://github.com/example/shop/pull/42",
        "title": "Round prices: 100% & more + «ü»",
        "body": "Fixes #41.\r\n\r\n- [x] tests",
        "draft": False,
        "merged_at": None,
        "head": {"ref": "rounding", "sha": "5f1d0c6e" * 5},
    },
    "repository": {"id": 1, "full_name": "example/shop", "private": True},
    "sender": {"login": "example", "type": "User"},
}


def from_github(event, body, delivery="0b989ba4-242f-11e5-81e1-c7b6966d2516", *, form=False, secret=SECRET):
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    content = (urlencode({"payload": text}) if form else text).encode()
    headers = {
        "Accept": "*/*",
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "User-Agent": "GitHub-Hookshot/044aadd",
        "X-GitHub-Delivery": delivery,
        "X-GitHub-Event": event,
        "X-GitHub-Hook-ID": "292430182",
        "X-Hub-Signature": f"sha1={hmac.digest(secret.encode(), content, 'sha1').hex()}",
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), content, 'sha256').hex()}",
    }
    return {"content": content, "headers": headers}


def from_alertmanager(status="firing"):
    labels = {"alertname": "HighErrorRate", "service": "checkout", "severity": "page"}
    annotations = {"summary": "Over 5% of requests fail"}
    alert = {
        "status": status,
        "labels": labels,
        "annotations": annotations,
        "startsAt": "2027-01-04T00:00:00.000Z",
        "endsAt": "0001-01-01T00:00:00Z" if status == "firing" else "2027-01-04T00:20:00.000Z",
        "generatorURL": "http://prometheus.example.com:9090/graph?g0.expr=errors+%3E+0.05&g0.tab=1",
        "fingerprint": "3b15fd163d36582e",
    }
    body = {
        "receiver": "triage",
        "status": status,
        "alerts": [alert],
        "groupLabels": {"alertname": "HighErrorRate"},
        "commonLabels": labels,
        "commonAnnotations": annotations,
        "externalURL": "http://alertmanager.example.com:9093",
        "version": "4",
        "groupKey": '{}:{alertname="HighErrorRate"}',
        "truncatedAlerts": 0,
    }
    content = json.dumps(body, separators=(",", ":")).replace("&", "\\u0026") + "\n"
    headers = {"Content-Type": "application/json", "User-Agent": "Alertmanager/0.25.0", **BEARER}
    return {"content": content.encode(), "headers": headers}


def hooked(world, toml="", name="job", config="", **options):
    world.environ["HOOK_SECRET"] = SECRET
    world.configure(f'{config}\n[web]\nlisten = "127.0.0.1:0"\n', **options)
    world.schedule(toml, name, when=HOOK)


@asynccontextmanager
async def sending(world, *sidecars):
    """A daemon on virtual time, and a function that posts to it, by default with the bearer."""
    async with world.daemon(web, *sidecars):
        while not (access := published(world.store.state_dir)):  # noqa: ASYNC110
            await anyio.sleep(0.01)
        async with httpx2.AsyncClient(base_url=access.address, trust_env=False, timeout=None) as client:

            async def post(content=b"{}", headers=BEARER, path="/hooks/job", status=202, method="POST"):
                response = await client.request(method, path, content=content, headers=headers)
                assert response.status_code == status, response.text
                return response

            yield post


async def all_ended(world):
    """Wait no longer than needed, since a real gate holds virtual time to the real pace."""
    while any(each.ended_at is None for each in world.occurrences()):  # noqa: ASYNC110
        await anyio.sleep(0.05)


def events_seen(sim):
    """The event in each run's first request, in order."""
    firsts = (each.asked.first_text for each in sim.exchanges if not each.is_ping and not each.asked.turn)
    return [found[1] for text in firsts if (found := re.search(r"(?s)<event>\n(.*)\n</event>", text))]
