"""Keeps a cloud's credentials fresh, away from the event loop."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, replace

import anyio

from warmcron.errors import UsageError
from warmcron.providers.failures import shortened
from warmcron.providers.provider import Failure, Fault
from warmcron.providers.sending import causes

type Renew = Callable[[], None]
"""Gives the client credentials that are valid now. It can block."""

_UNREACHABLE = (ConnectionError, TimeoutError, socket.gaierror)
_CAUSE_CHARS = 600  # Azure's error has a paragraph for each place that it looked in


@dataclass
class Credentials:
    renew: Renew
    have_worked: bool = False


class SignIn:
    """Finds credentials at their first use, and again once they fail, since they may have been replaced.

    Only the failure of credentials that have worked is worth a retry, so a refusal is not tried for ever.
    """

    def __init__(self, find: Callable[[], Renew], platform: str, advice: str) -> None:
        self._find, self._platform, self._advice = find, platform, advice
        self._found: Credentials | None = None
        self._turn = anyio.Lock()  # a hundred runs ask for one token

    async def fresh(self) -> Credentials | Failure:
        async with self._turn:
            found = self._found
            try:
                found = found or Credentials(await _in_thread(self._find))
                await _in_thread(found.renew)
            except Exception as error:  # each library has its own, and passes on those of files and programs
                self._found = None
                return self._failure(error, bool(found and found.have_worked))
            self._found = found
            return found

    def refused(self, used: Credentials, failure: Failure) -> Failure:
        """Take in the platform's refusal of a request, and return it as it should be acted on."""
        if failure.status not in (401, 403):
            return failure
        if self._found is used:
            self._found = None
        # AWS answers 403 both to an old token and to a role that may not call the model.
        has_expired = failure.status == 401 or "expired" in failure.message.lower()
        return replace(failure, fault=Fault.TRANSIENT) if has_expired and used.have_worked else failure

    def _failure(self, error: Exception, have_worked: bool) -> Failure:
        cause = shortened(" ".join(str(error).split()), _CAUSE_CHARS) or type(error).__name__
        message = f"No request was sent to {self._platform}, for want of credentials: {cause}"
        is_passing = getattr(error, "retryable", False) or any(
            isinstance(each, _UNREACHABLE) for each in causes(error)
        )
        if is_passing or have_worked:
            return Failure(Fault.TRANSIENT, message)
        advice = "" if isinstance(error, UsageError) else f" {self._advice}"
        return Failure(Fault.PERMANENT, f"{message.rstrip('.')}.{advice}", status=401, of_the_key=True)


async def _in_thread[T](work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
