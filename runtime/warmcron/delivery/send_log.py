"""Takes over the logs of Apprise and the libraries under it.

They quote URLs, tokens included, so nothing of them is passed on. But Apprise itself answers only yes or no,
and these records are the one sign of whether a message that failed could still have arrived.
"""

import logging
import smtplib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from warmcron.delivery.failures import Failure, FailureKind, chain_of, describe, of_http_status

_LOGGERS = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")
_HTTP_ANSWER = '%s://%s:%s "%s %s %s" %s %s'  # urllib3's record of a response; the status is last but one
_TOO_LARGE = 552  # in SMTP

# The functions of smtplib and urllib3 that run before any of the message is written.
_OPENING = {"connect", "_new_conn", "starttls", "login"}


@dataclass
class SendLog:
    """The evidence that the libraries' logs give about one send."""

    accepted: bool = False  # by one recipient, or for one piece of a split message
    failures: list[Failure] = field(default_factory=list)

    def verdict(self) -> Failure:
        """Sum up a failed send as one `Failure`. Without evidence, the message may have arrived."""
        if not self.failures:
            return Failure(FailureKind.UNCERTAIN, "Apprise reported a failure without a cause")
        if self.accepted:
            return Failure(FailureKind.UNCERTAIN, f"a part was accepted, but {self.failures[0].cause}")
        precedence = (FailureKind.UNCERTAIN, FailureKind.NOT_TAKEN, FailureKind.REFUSED)
        return min(self.failures, key=lambda failure: precedence.index(failure.kind))

    def note(self, record: logging.LogRecord) -> None:
        if record.msg == _HTTP_ANSWER and isinstance(record.args, tuple):
            status = int(str(record.args[-2]))
            if status < 300:
                self.accepted = True
            else:
                self.failures.append(of_http_status(status))
        elif record.name == "apprise":
            # Its plugins log each success as INFO, and each error from the block that handles it.
            self.accepted |= record.levelno == logging.INFO
            if error := sys.exception():
                self.failures.append(_of_error(error))


_current: ContextVar[SendLog | None] = ContextVar("send_log", default=None)


class _Reader(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log := _current.get():
            log.note(record)


_READER = _Reader()


@contextmanager
def capturing() -> Iterator[SendLog]:
    """Collect what this thread's libraries log within the block."""
    for logger in map(logging.getLogger, _LOGGERS):
        logger.propagate = False
        logger.setLevel(logging.DEBUG)
        logger.handlers = [_READER]
    with _current.set(log := SendLog()):
        yield log


def _of_error(error: BaseException) -> Failure:
    match error:
        case smtplib.SMTPResponseException(smtp_code=code) if code >= 400:
            return _of_smtp_code(code)
        case smtplib.SMTPRecipientsRefused(recipients=refusals):
            return _of_smtp_code(min(code for code, _ in refusals.values()))
    frames = (frame for link in chain_of(error) for frame, _ in traceback.walk_tb(link.__traceback__))
    if any(frame.f_code.co_name in _OPENING for frame in frames):
        return Failure(FailureKind.NOT_TAKEN, f"the connection could not be opened: {describe(error)}")
    return Failure(FailureKind.UNCERTAIN, f"no acknowledgement came: {describe(error)}")


def _of_smtp_code(code: int) -> Failure:
    cause = f"the mail server answered {code}"
    if code < 500:
        return Failure(FailureKind.NOT_TAKEN, cause)
    if code == _TOO_LARGE:
        return Failure(FailureKind.REFUSED, f"{cause}; the message is too large for it", too_large=True)
    return Failure(FailureKind.REFUSED, f"{cause}; check the login and the addresses")
