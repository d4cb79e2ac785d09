"""Classifies an API's errors: transient, permanent, a spend limit or a prompt that is too long."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from warmcron.budget.registry import Model
from warmcron.providers.provider import Failure, Fault

_TRANSIENT_STATUSES = frozenset({408, 409, 429})
_PERMANENT_TYPES = frozenset(
    {"invalid_request_error", "authentication_error", "permission_error", "not_found_error"}
)
# Anthropic's words, OpenAI's, and those of llama.cpp and vLLM. Each is a type, a code or part of a message.
_OUT_OF_MONEY = (
    "billing_error",
    "enforced_spend_limit_reached",
    "reached your specified",
    "insufficient_quota",
    "billing_hard_limit_reached",
)
_TOO_LONG = (
    "prompt is too long",
    "context_length_exceeded",
    "exceed_context_size_error",
    "maximum context length",
)
_TAKES_NO_IMAGES = "image input is not supported"  # llama.cpp says so with a 500
_MESSAGE_CHARS = 500  # a proxy's error can be a whole page


def failure_of(
    status: int, body: Any, headers: Mapping[str, str], model: Model, inside: str = "in mid-stream"
) -> Failure:
    """The failure for an error response. `status` is 200 for an error inside a stream or a batch."""
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error}
    kind, text = str(error.get("type") or "no error type"), str(error.get("message", error))[:_MESSAGE_CHARS]
    where = inside if status == 200 else status
    message = f"The provider answered {where} ({kind}): {text}{_advice(status, model)}"

    whole_error = str(error)
    if status == 402 or any(words in whole_error for words in _OUT_OF_MONEY):
        return Failure(Fault.SPEND_LIMIT, message)
    if status == 413 or any(words in whole_error for words in _TOO_LONG):
        return Failure(Fault.TOO_LONG, message)
    if _TAKES_NO_IMAGES in whole_error:
        return Failure(Fault.PERMANENT, message)
    if status in _TRANSIENT_STATUSES or status >= 500 or (status == 200 and kind not in _PERMANENT_TYPES):
        return Failure(Fault.TRANSIENT, message, _retry_after(headers))
    return Failure(Fault.PERMANENT, message)


def _advice(status: int, model: Model) -> str:
    if status == 401:
        return f" Check {model.key_variable}." if model.key_variable else " Set the model's api_key_env."
    if status == 404:
        address = "its base_url" if model.base_url else "ANTHROPIC_BASE_URL"
        return f" The model may be retired or misspelt, or {address} may be wrong."
    return ""


def _retry_after(headers: Mapping[str, str]) -> timedelta | None:
    try:
        return timedelta(seconds=max(float(headers["retry-after"]), 0))
    except KeyError, ValueError, OverflowError:
        return None
