"""Why a try did not deliver, in our own words: a library's or a server's may quote a secret."""

import os
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

# The client errors that mean "not now". Some receivers answer 409 while still busy with the same key.
_TRANSIENT_STATUSES = {408, 409, 425, 429}
_TOO_LARGE = 413
_GATEWAY_TIMEOUT = 504


class FailureKind(Enum):
    """What became of a message whose try failed, which decides whether it is sent again."""

    REFUSED = auto()  # and would be again
    NOT_TAKEN = auto()  # this time
    UNCERTAIN = auto()  # it may have arrived


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    cause: str
    retry_after: timedelta = timedelta(0)
    too_large: bool = False  # refused for its size, so it may be taken without its files


def of_http_status(status: int, retry_after: timedelta = timedelta(0)) -> Failure:
    cause = f"the target answered HTTP {status}"
    if status == _GATEWAY_TIMEOUT:
        return Failure(FailureKind.UNCERTAIN, cause, retry_after)
    if status >= 500 or status in _TRANSIENT_STATUSES:
        return Failure(FailureKind.NOT_TAKEN, cause, retry_after)
    if status == _TOO_LARGE:
        return Failure(FailureKind.REFUSED, f"{cause}; the message is too large for it", too_large=True)
    advice = "redirects are not followed, so give the final URL" if status < 400 else "check its URL"
    return Failure(FailureKind.REFUSED, f"{cause}; {advice}")


def describe(error: BaseException) -> str:
    """Say what went wrong without the error's message."""
    for link in reversed(list(chain_of(error))):
        match link:
            case socket.gaierror():
                return "the host name was not found"
            case ssl.SSLCertVerificationError():
                return "the TLS certificate is not trusted"
            case ssl.SSLError():
                return "the TLS connection failed"
            case TimeoutError():
                return "the target did not answer in time"
            case OSError(errno=int(number)):
                return os.strerror(number)
    return type(error).__name__


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and each error that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
