"""JSON values: inputs, results and their digests."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from outpost.model.errors import InvalidInput
from outpost.model.extent import MAX_DEPTH, TooDeep, TooLarge, as_builtin, measure
from outpost.model.tracebacks import summary

KIB = 1024
MIB = 1024 * KIB
MAX_INPUT = 256 * KIB
MAX_RESULT = MIB
MAX_RUN = 64 * MIB

quoted: Callable[[str], str] = json.encoder.encode_basestring  # type: ignore[attr-defined]
ascii_quoted: Callable[[str], str] = vars(json.encoder)["encode_basestring_ascii"]
_Encoder = Callable[[Any, int], Iterable[str]]


def json_encoder(quote: Callable[[str], str], *, sort_keys: bool, allow_nan: bool) -> _Encoder:
    """What `JSONEncoder` builds anew on every call, less its search for cycles.

    Building it once saves a small value more time than measuring that value takes.
    """
    make: Callable[..., _Encoder] = json.encoder.c_make_encoder  # type: ignore[attr-defined]
    unknown = json.JSONEncoder().default
    return make(None, unknown, quote, None, ":", ",", sort_keys, False, allow_nan)


_chunks = json_encoder(quoted, sort_keys=False, allow_nan=False)
_sorted_chunks = json_encoder(ascii_quoted, sort_keys=True, allow_nan=True)
_scan = json.JSONDecoder().raw_decode

_REFUSALS = (TypeError, ValueError, RecursionError, TooLarge, TooDeep)
# Leaves 200 of Python's 1,000 frames to the code that reads a value or prints it.
_PRINTABLE_DEPTH = 800


def dumps(value: object) -> str:
    """For outpost's own values. A user's goes through `encode`, which measures it first."""
    return "".join(_chunks(value, 0))


def encode(value: object, field: str, limit: int) -> str:
    """`value` as JSON text of at most `limit` bytes, or an error that names `field`."""
    if value is None:
        return "null"
    try:
        return _write(value, limit)
    except _REFUSALS as error:
        raise refusal(error, field, limit) from None


def encode_result(value: object, field: str) -> str:
    """Like `encode`, for what a handler, a task or a step returned: models and the like too."""
    try:
        try:
            return _write(value, MAX_RESULT)
        except TypeError:
            from outpost.model.conversion import to_plain  # plain JSON never needs pydantic

            return _write(to_plain(value, MAX_RESULT), MAX_RESULT)
    except Exception as error:  # a model's serializers are the user's code, and may raise anything
        remedy = "Return JSON values, or what pydantic can turn into them"
        raise refusal(error, field, MAX_RESULT, remedy) from None


def parse(text: str | bytes, field: str) -> Any:
    """JSON that came from outside, held to the same depth as a value from Python."""
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
        measure(value, MAX_INPUT, as_builtin)
    except _REFUSALS as error:
        remedy = """Write it as in '{"name": "value"}'"""
        raise refusal(error, field, MAX_INPUT, remedy) from None
    return value


def decode(text: str) -> Any:
    """JSON from Redis. Raises `TooDeep` for what release 0.1.0 stored and nobody could print."""
    try:
        value = _scan(text.lstrip())[0]
    except RecursionError:
        raise TooDeep from None
    if len(text) > 2 * _PRINTABLE_DEPTH and text.count("[") + text.count("{") > _PRINTABLE_DEPTH:
        measure(value, len(text), as_builtin, _PRINTABLE_DEPTH)
    return value


def refusal(
    error: Exception,
    field: str,
    limit: int,
    remedy: str = "Use dicts, lists, text, finite numbers, booleans and None",
) -> InvalidInput:
    """What to tell the user of an error from measuring or writing a value."""
    if isinstance(error, TooLarge):
        size = f"{error.args[0]:,}" if error.args else f"more than {limit:,}"
        return InvalidInput(
            f"{field} is {size} bytes of JSON; the limit is {describe_size(limit)}. "
            "Store the data elsewhere and pass a reference to it"
        )
    if isinstance(error, TooDeep | RecursionError):
        return InvalidInput(
            f"{field} is not JSON of at most {MAX_DEPTH} levels: it is nested deeper, "
            "or contains itself. Flatten it"
        )
    if isinstance(error, UnicodeEncodeError):
        cause = f"it holds {error.object[error.start]!a}, half of a surrogate pair"
    else:
        cause = str(error) if isinstance(error, TypeError | ValueError) else summary(error)
    return InvalidInput(f"{field} is not JSON: {cause}. {remedy}")


def _write(value: object, limit: int) -> str:
    if type(value) is int and value.bit_length() < 65:
        return str(value)
    if type(value) is str and len(value) <= limit:
        text = quoted(value)
    else:
        measure(value, limit, as_builtin)
        text = dumps(value)
    if (size := len(text) if text.isascii() else len(text.encode())) > limit:
        raise TooLarge(size)
    return text


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def canonical(text: str) -> str:
    """One spelling for JSON texts that differ only in the order of their keys."""
    return "".join(_sorted_chunks(_scan(text)[0], 0)) if "{" in text else text


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def describe_size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
