"""What a request may say, and the refusal of anything else."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import Annotated, Any

import anyio
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    ValidationError,
)
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from warmcron.config.loader import Config
from warmcron.config.problems import quoted, suggest
from warmcron.config.schedule import Effort, Schedule, ScheduleId
from warmcron.store.states import Status
from warmcron.store.transaction import Tx
from warmcron.views.lookup import NotFound, is_known
from warmcron.views.occurrences import Selection

API = "/api/"
MOST_BODY_BYTES = 1_000_000  # far above any answer that a model is shown whole
_BODY_SECONDS = 10  # a sender that stalls must not keep a connection
_NAME = r"^[ -~]+$"  # of an occurrence or a schedule


class _Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Denial(_Input):
    text: StrictStr = ""


class Reply(_Input):
    text: StrictStr


class Start(_Input):
    inputs: dict[str, Any] = {}
    trial: StrictBool = False
    model: StrictStr | None = None
    effort: Effort | None = None


def _restore_plus(time: str) -> str:
    """Restore the + of a time's offset, which arrives as a space if it was pasted into a query."""
    return re.sub(r"(?<=:\d\d)(\.\d+)? (\d\d:\d\d)$", r"\1+\2", time)


class Listing(_Input):
    schedule: ScheduleId | None = None
    status: Status | None = None
    before: Annotated[AwareDatetime, BeforeValidator(_restore_plus)] | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 50


class Paging(_Input):
    page: Annotated[int, Field(ge=1, le=10_000)] = 1
    fleet: ScheduleId | None = None
    find: Annotated[str, Field(max_length=200)] = ""
    status: Status | None = None


class Starting(_Input):
    schedule: ScheduleId | None = None
    repeats: Annotated[str, Field(pattern=_NAME)] | None = None
    trial: bool = False


class Pair(_Input):
    first: Annotated[str, Field(pattern=_NAME)]
    second: Annotated[str, Field(pattern=_NAME)] | None = None


class Subject(_Input):
    schedule: ScheduleId | None = None


class Period(Subject):
    days: Annotated[int, Field(ge=1, le=92)] = 7


_Count = Annotated[int, Field(ge=0, le=1_000_000)]
_Day = Annotated[date, Field(ge=date(1970, 1, 2), le=date(8999, 1, 1))]


class Browsing(Listing):
    since: _Day | None = None
    until: _Day | None = None


class Opened(_Input):
    call: _Count | None = None


class Conversation(_Input):
    session: Annotated[str, Field(pattern=_NAME)] | None = None
    page: _Count = 1


class Place(_Input):
    session: Annotated[str, Field(pattern=_NAME)]
    epoch: _Count
    position: _Count
    part: _Count


def query[Input: _Input](request: Request, kind: type[Input]) -> Input:
    """Validate the query parameters. A blank field, as a form sends it, counts as absent.

    Mail and chat services add parameters of their own to a link, so only the API refuses unknown ones.
    """
    given = {key: value for key, value in request.query_params.items() if value}
    if not request.scope["path"].startswith(API):
        given = {key: value for key, value in given.items() if key in kind.model_fields}
    return _valid(kind.model_validate, given)


async def form(request: Request) -> dict[str, str]:
    """The fields of a form that a browser has posted."""
    return dict(QueryParams((await raw_body(request)).decode(errors="replace")))


async def body[Input: _Input](request: Request, kind: type[Input]) -> Input:
    """Read and validate a JSON body."""
    return _valid(kind.model_validate_json, await raw_body(request) or "{}")


async def raw_body(request: Request) -> bytes:
    """Read the body, within the limits on size and time."""
    received = bytearray()
    try:
        with anyio.fail_after(_BODY_SECONDS):
            async for chunk in request.stream():
                received += chunk
                if len(received) > MOST_BODY_BYTES:
                    raise HTTPException(413, f"The body is over the limit of {MOST_BODY_BYTES:,} bytes.")
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
    return bytes(received)


async def start(request: Request) -> Start:
    """What a start by hand asks for. Anything else in the request is refused, since no run would get it."""
    shape = 'This route takes only a body such as {"inputs": {"days": 30}}. Events go to /hooks/NAME.'
    if request.query_params:
        raise HTTPException(400, f"The query would be ignored. {shape}")
    try:
        return await body(request, Start)
    except HTTPException as error:
        raise HTTPException(error.status_code, f"{error.detail} {shape}") from None


def name(request: Request) -> str:
    """The id or the schedule in the path."""
    given: str = request.path_params["name"]
    if not (given.isascii() and given.isprintable()):
        raise NotFound(f"Nothing is named {quoted(given)}.")
    return given


def schedule(config: Config, wanted: str) -> Schedule:
    """The schedule of this name, or the fleet as it is written."""
    if found := config.schedules.get(wanted) or config.written.get(wanted):
        return found
    raise NotFound(f"There is no schedule named {quoted(wanted)}.{suggest(wanted, config.names)}")


def selection(tx: Tx, config: Config, wanted: Listing) -> Selection:
    """Turn a listing's parameters into a selection. A schedule gone from the config still has its history."""
    if wanted.schedule and not is_known(tx, wanted.schedule):
        schedule(config, wanted.schedule)
    statuses = [wanted.status] if wanted.status else []
    return replace(Selection.named(tx, wanted.schedule), statuses=statuses, until=wanted.before)


def _valid[Input: _Input](validate: Callable[[Any], Input], given: object) -> Input:
    try:
        return validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = quoted(str(first["loc"][0])) if first["loc"] else "The body"
        raise HTTPException(400, f"{place}: {first['msg'].rstrip('.')}.") from None
