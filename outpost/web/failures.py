"""Errors, as statuses and causes."""

from collections.abc import Mapping
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from outpost.model.errors import Forbidden, NotFound, OutpostError, RedisUnavailable, Refused
from outpost.triggers import TriggerError

# Status: the error's code, and when it is given
ERRORS = {
    400: ("invalid_input", "A parameter or the body is not valid."),
    401: ("unauthorized", "The token is missing or wrong."),
    403: ("forbidden", "The token may not do this, or it can never be done over HTTP."),
    404: ("not_found", "Nothing has that name."),
    405: ("method_not_allowed", "The route takes another method."),
    409: ("refused", "The present state does not allow it."),
    413: ("too_large", "The body is over the limit."),
    500: ("internal", "A fault in outpost."),
    503: ("unavailable", "Redis cannot be reached."),
}
_STATUSES = (
    (Forbidden, 403),
    (NotFound, 404),
    (Refused, 409),
    (RedisUnavailable, 503),
    (OutpostError, 400),
    (TriggerError, 400),
    (ClientDisconnect, 400),
)


@dataclass(frozen=True)
class Problem:
    """`error` is a fixed code for programs, and `cause` a sentence for people."""

    error: str
    cause: str


def explain(request: Request, error: Exception) -> tuple[int, Problem, Mapping[str, str]]:
    headers: Mapping[str, str] = {}
    if isinstance(error, HTTPException):
        status, cause, headers = error.status_code, error.detail, error.headers or {}
        if status == 404:
            cause = f"there is no route {request.scope['path'][:200]}"
        elif status == 405:
            cause = f"this route takes {headers['Allow']}, not {request.method}"
    else:
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500)
        cause = "outpost failed: its log has the traceback" if status == 500 else str(error)
        headers = {"Retry-After": "2"} if status == 503 else {}
    return status, Problem(ERRORS[status][0], cause), headers
