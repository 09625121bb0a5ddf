"""What a request may carry, and reading it."""

import re
from typing import Any, TypeVar
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from starlette.exceptions import HTTPException
from starlette.requests import Request

from outpost.model.entry import STATUSES
from outpost.model.errors import InvalidInput
from outpost.model.names import suggestion
from outpost.model.values import KIB, parse
from outpost.operations.overview import HEALTHS, STATES

MAX_BODY = 16 * KIB
MAX_LIMIT = 500
MAX_WAIT = 60
_MOMENT = "A date, a timestamp, `now`, or an age such as `7d`."
_EATEN_PLUS = re.compile(r"(?<=:\d\d)(\.\d+)? (?=\d\d(:?\d\d)?$)")

_Model = TypeVar("_Model", bound="Nothing")


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_max_length=200)


class Paging(Nothing):
    offset: int = Field(default=0, ge=0, le=10**9, description="How many items to pass over.")
    limit: int = Field(default=100, ge=1, le=MAX_LIMIT, description="The size of the page.")


class ScheduleFilter(Paging):
    search: str = Field(default="", description="Words in the name, description, handler or rule.")
    state: str = Field(default="", description=f"One of {', '.join(STATES)}.")
    health: str = Field(default="", description=f"One of {', '.join(HEALTHS)}, or troubled.")


class LogFilter(Paging):
    since: str = Field(default="", description=_MOMENT)
    until: str = Field(default="", description=_MOMENT)
    status: str = Field(default="", description=f"Any of {', '.join(STATUSES)}, with commas.")

    @field_validator("since", "until")
    @classmethod
    def _restore_plus(cls, moment: str) -> str:
        """In a URL that was typed by hand, the + of an offset arrives as a space."""
        return _EATEN_PLUS.sub(r"\1+", moment)


class Patience(Nothing):
    wait: float = Field(
        default=10,
        ge=0,
        le=MAX_WAIT,
        allow_inf_nan=False,
        description="Seconds to wait for the job to end.",
    )


class BackfillRange(Nothing):
    start: str = Field(alias="from", description=_MOMENT)
    end: str = Field(alias="to", description=_MOMENT)
    preview: bool = Field(default=False, strict=True, description="Publish nothing.")
    include_forgotten: bool = Field(
        default=False,
        alias="includeForgotten",
        strict=True,
        description="Also slots that may have run, whose entries a full history has dropped.",
    )


class RetryChoice(Nothing):
    fresh: bool = Field(default=False, strict=True, description="Discard the checkpoint first.")


def read_path(request: Request) -> dict[str, str]:
    return {name: unquote(value) for name, value in request.path_params.items()}


def read_query(request: Request, model: type[_Model], lenient: bool = False) -> _Model:
    """If `lenient`, a parameter that the model lacks is passed over."""
    names = [name for name in request.query_params if not lenient or name in model.model_fields]
    given = {name: request.query_params.getlist(name) for name in names}
    for name, values in given.items():
        if len(values) > 1 and name != "status":
            raise InvalidInput(f"parameter {name[:40]!r} is given more than once")
    return _validate(model, {name: ",".join(each) for name, each in given.items()}, "parameter")


async def read_bytes(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY:
            raise HTTPException(413, f"the body is over the limit of {MAX_BODY:,} bytes")
    return body


async def read_body(request: Request, model: type[_Model]) -> _Model:
    body = await read_bytes(request)
    given = parse(body, "the body") if body.strip() else {}
    if not isinstance(given, dict):
        raise InvalidInput("the body must be a JSON object")
    return _validate(model, given, "field")


def _validate(model: type[_Model], given: dict[str, Any], kind: str) -> _Model:
    known = [field.alias or name for name, field in model.model_fields.items()]
    if unknown := [name for name in given if name not in known]:
        hint = suggestion(unknown[0], known) or f". This route takes {', '.join(known) or 'none'}"
        raise InvalidInput(f"there is no {kind} {unknown[0][:40]!r}{hint}")
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
    name, reason = problem["loc"][0], re.sub(r"^\w+ should", "it must", problem["msg"])
    if problem["type"] == "missing":
        raise InvalidInput(f"{kind} {name} is missing")
    raise InvalidInput(f"{kind} {name} {problem['input']!r:.40} is not valid: {reason}")
