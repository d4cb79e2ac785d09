"""Classifies an API's errors: transient, permanent, a spend limit or a prompt that is too long."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from warmcron.budget.registry import Model
from warmcron.config.masking import cut_mark
from warmcron.config.platforms import Platform
from warmcron.providers.provider import Failure, Fault

_TRANSIENT_STATUSES = frozenset({408, 409, 424, 429})  # 424 is Bedrock's, for a fault inside the model
_PERMANENT_TYPES = frozenset(
    {
        "invalid_request_error",
        "authentication_error",
        "permission_error",
        "not_found_error",
        "validationException",
    }
)
# The words of Anthropic, the clouds, OpenAI, llama.cpp and vLLM: a type, a code or part of a message.
_OUT_OF_MONEY = (
    "billing_error",
    "enforced_spend_limit_reached",
    "reached your specified",
    "credit balance is too low",
    "billing_disabled",
    "insufficient_quota",
    "billing_hard_limit_reached",
)
_TOO_LONG = (
    "prompt is too long",
    "input is too long",
    "context_length_exceeded",
    "exceed_context_size_error",
    "maximum context length",
)
_TAKES_NO_IMAGES = "image input is not supported"  # llama.cpp says so with a 500
_WORKSPACE_HEADER = "anthropic-workspace-id"
_ID_HEADERS = ("request-id", "x-amzn-requestid", "apim-request-id", "x-request-id")
_ACCESS = {
    Platform.BEDROCK: "Check that the AWS credentials are current, and may invoke this model's profile.",
    Platform.VERTEX: "Check that the Google credentials are current, and have the role Vertex AI User.",
    Platform.FOUNDRY: "Check ANTHROPIC_FOUNDRY_API_KEY, or that the identity has a role on the resource.",
}
_MESSAGE_CHARS = 500  # a proxy's error can be a whole page


def failure_of(
    status: int, body: Any, headers: Mapping[str, str], model: Model, inside: str = "in mid-stream"
) -> Failure:
    """The failure for an error response. `status` is 200 for an error inside a stream or a batch."""
    if isinstance(body, list) and len(body) == 1:  # as Google wraps a stream's
        (body,) = body
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        error = {"message": error}
    kind = _kind(error, headers)
    text = shortened(str(error.get("message", error.get("Message", error))), _MESSAGE_CHARS)
    where = inside if status == 200 else status
    message = f"The provider answered {where} ({kind}): {text}{_advice(status, text, model)}"
    if request_id := _request_id(body, headers):
        message += f" (request-id: {request_id})"
    message = message.encode(errors="replace").decode()  # half a character could not be stored

    whole_error = str(error).lower()
    if status == 402 or any(words in whole_error for words in _OUT_OF_MONEY):
        return Failure(Fault.SPEND_LIMIT, message)
    if status == 413 or any(words in whole_error for words in _TOO_LONG):
        return Failure(Fault.TOO_LONG, message)
    if _TAKES_NO_IMAGES in whole_error:
        return Failure(Fault.PERMANENT, message)
    if status in _TRANSIENT_STATUSES or status >= 500 or (status == 200 and kind not in _PERMANENT_TYPES):
        return Failure(Fault.TRANSIENT, message, _retry_after(headers))
    return Failure(Fault.PERMANENT, message, of_the_key=status in (401, 403) or _WORKSPACE_HEADER in text)


def shortened(text: str, most: int) -> str:
    """The start of a long text, marked so that what the cut leaves of a secret is still masked."""
    return text if len(text) <= most else text[:most] + cut_mark()


def _kind(error: Mapping[str, Any], headers: Mapping[str, str]) -> str:
    """The error's type, which Google calls its status, Azure its code, and AWS puts in a header."""
    from_aws = headers.get("x-amzn-errortype", "").partition(":")[0]
    kinds = (error.get("type"), error.get("status"), error.get("code"), from_aws)
    return str(next(filter(None, kinds), "no error type"))


def _request_id(body: Any, headers: Mapping[str, str]) -> str:
    """What the provider's support asks for."""
    in_body = body.get("request_id") if isinstance(body, dict) else None
    return str(next(filter(None, (*map(headers.get, _ID_HEADERS), in_body)), ""))[:100]


def _advice(status: int, text: str, model: Model) -> str:
    if status == 400 and _WORKSPACE_HEADER in text:
        return (
            " Add that header to the model's headers." if model.base_url else " Set ANTHROPIC_WORKSPACE_ID."
        )
    if status in (401, 403) and model.platform in _ACCESS and not model.api_key_env:
        return f" {_ACCESS[model.platform]}"
    if status == 401 and model.key_variable and not model.api_key_env:
        return f" Check {model.key_variable}, or ANTHROPIC_AUTH_TOKEN if that stands in for it."
    if status == 401:
        return f" Check {model.api_key_env}." if model.api_key_env else " Set the model's api_key_env."
    if model.remote_id and (status == 404 or "model identifier" in text):
        where = f"{model.platform.title()} may not serve {model.remote_id} in the region {model.region}"
        return f" {where}. Enable it there, or set region or model_id in the model's table."
    if status == 404:
        address = "its base_url" if model.base_url else "ANTHROPIC_BASE_URL"
        return f" The model may be retired or misspelt, or {address} may be wrong."
    return ""


def _retry_after(headers: Mapping[str, str]) -> timedelta | None:
    try:
        return timedelta(seconds=max(float(headers["retry-after"]), 0))
    except KeyError, ValueError, OverflowError:
        return None
