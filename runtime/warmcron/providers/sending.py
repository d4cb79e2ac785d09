"""One HTTP exchange with a provider: its connection errors, and whether it may have been billed."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
import httpx2

from warmcron.providers.provider import Failure, Fault, Progress, Reply

_DRAIN_SECONDS = 1  # a stream that is read to its end leaves its connection open for the next call
_CONNECTION_ERRORS = (httpx2.RequestError, OSError)
_NEVER_SENT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
    httpx2.LocalProtocolError,
)
# These errors have no text of their own.
_TIMEOUTS: dict[type[BaseException], str] = {
    httpx2.ConnectTimeout: "timed out while connecting",
    httpx2.WriteTimeout: "timed out while sending the request",
    httpx2.ReadTimeout: "timed out while waiting for the reply",
}
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


async def attempt[T](exchange: Awaitable[T], progress: Progress, sdk_error: type[Exception]) -> T | Failure:
    """Await one exchange. It counts as billed unless its error shows that the request was never sent."""
    progress.may_be_billed = True
    try:
        return await exchange
    except (sdk_error, *_CONNECTION_ERRORS) as error:
        cause = error if isinstance(error, _CONNECTION_ERRORS) else error.__cause__ or error
        progress.may_be_billed = not isinstance(cause, _NEVER_SENT)
        return Failure(Fault.TRANSIENT, f"The connection to the provider failed: {_describe(cause)}")
    except _MALFORMED as error:
        return Failure(Fault.UNREADABLE, f"The provider's reply is not a message: {error!r}")


@dataclass
class StreamState:
    """The outcome of a stream so far, and the cancel scope in which the stream is read."""

    outcome: Reply | Failure | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def expect_no_more(self) -> None:
        self.scope.deadline = anyio.current_time() + _DRAIN_SECONDS

    def result(self) -> Reply | Failure:
        return self.outcome or Failure(Fault.TRANSIENT, "The provider's stream ended before its message did.")


@asynccontextmanager
async def open_stream(
    close: Callable[[], Awaitable[None]], sdk_error: type[Exception]
) -> AsyncIterator[StreamState]:
    """Close a stream after the block. An error after its outcome is ignored, since the reply is paid for."""
    state = StreamState()
    try:
        with state.scope:
            yield state
    except (sdk_error, *_CONNECTION_ERRORS, *_MALFORMED, anyio.get_cancelled_exc_class()):
        if state.outcome is None:
            raise
    finally:
        await shielded(close)


async def shielded(close: Callable[[], Awaitable[None]]) -> None:
    with anyio.CancelScope(shield=True):
        await close()


def _describe(error: BaseException) -> str:
    """The cause of a connection error, in the operating system's words where it has any."""
    if isinstance(error, httpx2.ProxyError):
        return f"the proxy answered {error}"
    if timeout := _TIMEOUTS.get(type(error)):
        return timeout
    system = [each for each in causes(error) if isinstance(each, OSError) and str(each)]
    return str(system[-1] if system else error) or type(error).__name__


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and each error that led to it."""
    while error:
        yield error
        error = (
            error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
        )
