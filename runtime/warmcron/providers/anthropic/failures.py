"""Tells the API's errors apart: which pass by themselves, and which need a person."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from warmcron.providers.provider import Failure, Fault

_TRANSIENT_STATUSES = frozenset({408, 409, 429})
_PERMANENT_TYPES = frozenset(
    {"invalid_request_error", "authentication_error", "permission_error", "not_found_error"}
)
_ADVICE = {
    401: " Check ANTHROPIC_API_KEY.",
    404: " The model may be retired or misspelt, or ANTHROPIC_BASE_URL may be wrong.",
}
_MESSAGE_CHARS = 500  # a proxy's error can be a whole page


def failure_of(status: int, body: Any, headers: Mapping[str, str]) -> Failure:
    """`status` is 200 for an error that arrives inside a stream."""
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):
        error = {"message": body}
    kind, text = error.get("type"), str(error.get("message"))[:_MESSAGE_CHARS]
    where = "in mid-stream" if status == 200 else status
    message = f"The provider answered {where} ({kind or 'no error type'}): {text}{_ADVICE.get(status, '')}"

    over_spend_limit = "enforced_spend_limit_reached" in str(error) or "reached your specified" in text
    if status == 402 or kind == "billing_error" or over_spend_limit:
        return Failure(Fault.SPEND_LIMIT, message)
    if status == 413 or kind == "exceed_context_size_error" or text.startswith("prompt is too long"):
        return Failure(Fault.TOO_LONG, message)
    if status in _TRANSIENT_STATUSES or status >= 500 or (status == 200 and kind not in _PERMANENT_TYPES):
        return Failure(Fault.TRANSIENT, message, _retry_after(headers))
    return Failure(Fault.PERMANENT, message)


def _retry_after(headers: Mapping[str, str]) -> timedelta | None:
    try:
        return timedelta(seconds=max(float(headers["retry-after"]), 0))
    except (KeyError, ValueError, OverflowError):
        return None
