"""`POST /hooks/NAME`: checks a sender against the schedule's own secret, and stores its event."""

import hmac
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import Message
from urllib.parse import parse_qs

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from warmcron.config.names import file_of
from warmcron.config.problems import quoted
from warmcron.config.schedule import Schedule
from warmcron.scheduling import webhooks
from warmcron.store.payloads import Payload
from warmcron.store.transaction import Mask
from warmcron.web import inputs
from warmcron.web.guard import HOOKS, bearer_of, is_same
from warmcron.web.responses import Responses
from warmcron.web.site import Site

# For one webhook on one node. A storm of alerts fits, and a sender in a loop leaves the journal to the runs.
BURST, PER_SECOND = 2000, 20
_LONGEST_HEADER = 255
_SIGNATURE, _KIND = "x-hub-signature-256", "x-github-event"
_KEYS = ("idempotency-key", "x-github-delivery")
_REPORT_SECONDS = 60  # between two lines in the log about one webhook's refusals with one status


@dataclass
class _Bucket:
    """A token bucket."""

    tokens: float = BURST
    filled_at: float = float("-inf")

    def take(self) -> bool:
        now = anyio.current_time()
        self.tokens, self.filled_at = min(self.tokens + (now - self.filled_at) * PER_SECOND, BURST), now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True


class Hooks:
    def __init__(self, site: Site, responses: Responses) -> None:
        self._site, self._json = site, responses.json
        self._buckets: defaultdict[str, _Bucket] = defaultdict(_Bucket)
        self._quiet_until: dict[tuple[str, int], float] = {}

    def routes(self) -> list[Route]:
        # A sender may not follow the redirect with which Starlette would answer a last slash.
        return [Route(f"{HOOKS}{{name}}{end}", self._post, methods=["POST"]) for end in ("", "/")]

    async def _post(self, request: Request) -> Response:
        name = inputs.name(request)
        if (file := file_of(name)) in self._site.config.stopped:  # its secret may be what cannot be read
            why = f"A mistake in the config keeps {file} from running. Send this event again later."
            refusal = HTTPException(503, why, {"Retry-After": "60"})
            self._report(file, refusal)
            raise refusal
        hooked = [each for each in self._site.config.pipelines.named(name) if each.enabled and each.webhook]
        if not hooked:
            raise HTTPException(404, f"No enabled schedule named {quoted(name)} has a webhook.")
        try:
            return await self._accept(request, name, hooked)
        except HTTPException as refusal:
            self._report(name, refusal)
            raise

    async def _accept(self, request: Request, name: str, schedules: Sequence[Schedule]) -> Response:
        site, catalog, headers = self._site, self._site.catalog, request.headers
        secrets = {each.webhook.key(catalog.config.environment) for each in schedules if each.webhook}
        body = await _authenticated_body(request, secrets)
        if not self._buckets[name].take():
            why = f"{name} takes {PER_SECOND} events a second, after {BURST:,} at once. Send it again."
            raise HTTPException(429, why, {"Retry-After": "1"})
        if headers.get(_KIND) == "ping":
            return await self._json({"detail": f"The webhook of {name} works. A ping starts no run."})
        key = next(filter(None, (_short(headers, each) for each in _KEYS)), None)
        payload = await anyio.to_thread.run_sync(_payload, headers, body, site.store.mask)
        receipts = await site.write(lambda tx: webhooks.accept(tx, catalog, schedules, payload, key))
        if receipts is None:  # not 429, which Alertmanager takes as final
            why = f"The backlog of {name} is full. Send this event again later."
            raise HTTPException(503, why, {"Retry-After": "60"})
        return await self._json(receipts[0] if schedules[0].id == name else receipts, 202)

    def _report(self, name: str, refusal: HTTPException) -> None:
        """Tell the operator, since few senders show a refusal to anyone."""
        subject, now = (name, refusal.status_code), anyio.current_time()
        if now >= self._quiet_until.get(subject, now):
            self._quiet_until[subject] = now + _REPORT_SECONDS
            facts = {"webhook": name, "status": str(refusal.status_code), "detail": refusal.detail}
            self._site.store.report("warning", "webhook.refused", **facts)


async def _authenticated_body(request: Request, secrets: set[str]) -> bytes:
    """The body of a request that shows each of the secrets. A stranger's is read only if it is signed."""
    if all(is_same(bearer_of(request), secret) for secret in secrets):
        return await inputs.raw_body(request)
    if signature := request.headers.get(_SIGNATURE, "").strip().lower():
        body = await inputs.raw_body(request)
        keys = (secret.encode(errors="surrogateescape") for secret in secrets)
        if all(is_same(signature, f"sha256={hmac.digest(key, body, 'sha256').hex()}") for key in keys):
            return body
    why = "This needs the schedule's webhook secret, as a bearer or as the key of X-Hub-Signature-256."
    raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})


def _short(headers: Headers, name: str) -> str:
    value = headers.get(name, "").strip()
    if len(value) > _LONGEST_HEADER:
        raise HTTPException(400, f"{name.title()} is over the limit of {_LONGEST_HEADER} characters.")
    return value


def _payload(headers: Headers, body: bytes, mask: Mask) -> Payload:
    """The body as masked text. GitHub's form is opened, so that both its content types give one JSON."""
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise HTTPException(415, "The body is compressed. Send it as it is.")
    declared, kind = Message(), _short(headers, _KIND)
    declared["content-type"] = headers.get("content-type", "")
    charset = declared.get_content_charset("utf-8")
    try:
        text = body.decode(charset).removeprefix("\N{BYTE ORDER MARK}")
        if kind and declared.get_content_type() == "application/x-www-form-urlencoded":
            text = parse_qs(text, errors="strict").get("payload", [text])[0]
        text.encode()  # some charsets can spell half a character, which nothing could store
    except ValueError, LookupError:
        why = f"The body is not text in {quoted(charset)}. Send UTF-8, or name its charset in Content-Type."
        raise HTTPException(415, why) from None
    return Payload(mask(text), mask(kind))
