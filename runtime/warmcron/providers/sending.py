"""What every adapter does around one HTTP exchange: whether it was billed, and whether it counts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
import anyio
import httpx2

from warmcron.providers.provider import Failure, Fault, Progress, Reply

_DRAIN_SECONDS = 1  # a stream that is read to its end leaves its connection open for the next call
_BROKEN = (httpx2.RequestError, aiohttp.ClientError, OSError)
# The SDKs call a connection that drops after the request a ConnectError too, so only aiohttp's word counts.
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    aiohttp.ClientConnectionResetError,  # a kept connection had closed, so the body was not written
)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


async def attempt(
    exchange: Awaitable[Reply | Failure], progress: Progress, sdk_broken: type[Exception]
) -> Reply | Failure:
    """It may be billed from the start, until something shows that it is not."""
    progress.may_be_billed = True
    try:
        return await exchange
    except (sdk_broken, *_BROKEN) as error:
        causes = list(_causes(error))
        progress.may_be_billed = not any(isinstance(each, _NEVER_SENT) for each in causes)
        return Failure(Fault.TRANSIENT, f"The connection to the provider failed: {_in_words(causes)}")
    except _MALFORMED as error:
        return Failure(Fault.TRANSIENT, f"The provider's reply is not a message: {error!r}")


@dataclass
class Reading:
    outcome: Reply | Failure | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def expect_no_more(self) -> None:
        self.scope.deadline = anyio.current_time() + _DRAIN_SECONDS

    def result(self) -> Reply | Failure:
        return self.outcome or Failure(Fault.TRANSIENT, "The provider's stream ended before its message did.")


@asynccontextmanager
async def reading_of(
    close: Callable[[], Awaitable[None]], sdk_broken: type[Exception]
) -> AsyncIterator[Reading]:
    """Once a stream has given its outcome, that is complete and paid for, whatever happens next."""
    reading = Reading()
    try:
        with reading.scope:
            yield reading
    except (sdk_broken, *_BROKEN, *_MALFORMED, anyio.get_cancelled_exc_class()):
        if reading.outcome is None:
            raise
    finally:
        await shielded(close)


async def shielded(close: Callable[[], Awaitable[None]]) -> None:
    with anyio.CancelScope(shield=True):
        await close()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _in_words(causes: list[BaseException]) -> str:
    """The SDKs say only "Connection error", so the innermost cause that has words is quoted."""
    root = next((each for each in reversed(causes) if str(each)), causes[0])
    if isinstance(root, aiohttp.ClientHttpProxyError):  # its text has the proxy's password
        return f"the proxy answered {root.status} {root.message}"
    return str(root) or type(root).__name__
