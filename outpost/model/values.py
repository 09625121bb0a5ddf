"""JSON values: inputs, results and their digests."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from outpost.model.errors import InvalidInput

KIB = 1024
MIB = 1024 * KIB
MAX_INPUT = 256 * KIB
MAX_RESULT = MIB
MAX_RUN = 64 * MIB

dumps: Callable[[Any], str] = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, ensure_ascii=False
).encode
quoted: Callable[[str], str] = json.encoder.encode_basestring  # type: ignore[attr-defined]
_sorted = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def encode(value: object, field: str, limit: int) -> str:
    """`value` as JSON text of at most `limit` bytes, or an error that names `field`."""
    if value is None:
        return "null"
    try:
        text = str(value) if type(value) is int else dumps(value)
        size = len(text) if text.isascii() else len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            f"{field} is not JSON: {error}. Use dicts, lists, text, finite numbers, "
            "booleans and None"
        ) from None
    if size > limit:
        raise InvalidInput(
            f"{field} is {size:,} bytes of JSON; the limit is {describe_size(limit)}. "
            "Store the data elsewhere and pass a reference to it"
        )
    return text


def encode_result(value: object, field: str) -> str:
    """What a handler, a task or a step returned as JSON text, or an error that names `field`."""
    return encode(value, field, MAX_RESULT)


def canonical(text: str) -> str:
    """One spelling for JSON texts that differ only in the order of their keys."""
    return _sorted(json.loads(text)) if "{" in text else text


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def describe_size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
