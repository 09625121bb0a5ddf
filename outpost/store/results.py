"""The two places that hold a job's result.

The job's line in the history holds a short result, and a stand-in for any other, so that lists stay
quick to read. RQ's result stream holds the whole of it, and expires with the job.
"""

import base64
import zlib
from contextlib import suppress
from typing import Any

from outpost.model import tracebacks
from outpost.model.extent import TooDeep
from outpost.model.values import KIB, decode, dumps

MAX_ENTRY_RESULT = 4 * KIB
# The stand-in for a result that is held nowhere.
NOT_KEPT = '{"abridged":null}'

_STAND_IN = '{"abridged":'
# For a failure, RQ's stream has room only for the error's text, so the result ends that text.
_AFTER_ERROR = "\n\nThe handler's result: "


def for_line(text: str) -> str:
    if len(text) > MAX_ENTRY_RESULT:
        return dumps(abridge(text))
    # The space, which a JSON reader skips, tells a user's own "abridged" key from a stand-in.
    return f" {text}" if text.startswith(_STAND_IN) else text


def read_line(text: str) -> tuple[Any, bool]:
    """The value, and whether it only stands in for the result."""
    try:
        value = decode(text)
    except TooDeep:
        return abridge(text), True
    if text == NOT_KEPT:
        return None, True
    return value, text.startswith(_STAND_IN) and len(value) == 1 and type(value["abridged"]) is str


def abridge(text: str) -> dict[str, str]:
    return {"abridged": tracebacks.clean(text, KIB)}


def not_kept(reason: str | None, cause: str) -> str:
    """An entry's reason, with why it has no result."""
    return f"{f'{reason}; ' if reason else ''}the result was not kept: {cause}"


def success_for_stream(text: str) -> bytes:
    return base64.b64encode(text.encode())


def failure_for_stream(error: str, text: str = "") -> bytes:
    if len(text) > MAX_ENTRY_RESULT:
        error += _AFTER_ERROR + text
    return base64.b64encode(zlib.compress(error.encode()))


def read_stream(records: list[Any]) -> Any:
    """The result in the first record of a stream, or `LookupError`.

    A stock worker adds its own record of a failure after that one.
    """
    flat = records[0][1]
    fields = dict(zip(flat[::2], flat[1::2], strict=True))
    with suppress(ValueError, zlib.error, TooDeep):
        if b"return_value" in fields:
            return decode(base64.b64decode(fields[b"return_value"]).decode())
        error = zlib.decompress(base64.b64decode(fields[b"exc_string"])).decode()
        _, found, text = error.rpartition(_AFTER_ERROR)
        if found:
            return decode(text)
    raise LookupError
