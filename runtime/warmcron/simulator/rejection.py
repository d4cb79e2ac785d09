"""The API's error bodies."""

from warmcron.simulator.script import Fail
from warmcron.simulator.tokens import Json

_USUAL = {
    400: ("invalid_request_error", "The request is invalid."),
    401: ("authentication_error", "API key is invalid."),
    402: ("billing_error", "There is a problem with your billing."),
    403: ("permission_error", "This key may not use that resource."),
    404: ("not_found_error", "Not found"),
    409: ("conflict_error", "The request conflicts with another."),
    413: ("request_too_large", "The request exceeds the maximum size."),
    429: ("rate_limit_error", "This request would exceed your rate limit."),
    500: ("api_error", "Internal server error"),
    504: ("timeout_error", "Request timed out"),
    529: ("overloaded_error", "Overloaded"),
}


class Rejected(Exception):
    """The request gets an HTTP error."""

    def __init__(self, fail: Fail) -> None:
        super().__init__(fail.message)
        self.fail = fail


def invalid(message: str) -> Rejected:
    return Rejected(Fail(400, message=message))


def error_body(fail: Fail) -> Json:
    usual_type, usual_message = _USUAL.get(fail.status, _USUAL[400 if fail.status < 500 else 500])
    error: Json = {"type": fail.type or usual_type, "message": fail.message or usual_message}
    if fail.error_code:
        error["details"] = {"error_code": fail.error_code}
    return {"type": "error", "error": error}
