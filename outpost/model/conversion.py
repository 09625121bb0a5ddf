"""Results that are more than JSON, turned into JSON's types the way pydantic does it.

Containers are walked here, and pydantic is given only models and single values. Left to itself it
would drain an endless generator, merge keys that read alike, and follow shared references for ever.
"""

import dataclasses
import os
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import PlainSerializer, PydanticUserError, RootModel, TypeAdapter
from pydantic_core import to_jsonable_python

from outpost.model.extent import as_builtin, key_text, measure, with_text_keys
from outpost.model.outcome import Outcome

_SCALARS = (str, int, float, bool, type(None))


def to_plain(value: object, limit: int) -> object:
    """Raises `TooLarge` or `TooDeep` before it converts anything."""
    measure(value, limit, _preview)
    return _convert(value)


def _convert(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if _is_model(value):
        # Not to JSON text, in which pydantic writes null for NaN.
        return value.__pydantic_serializer__.to_python(
            value, mode="json", by_alias=True, warnings=False, fallback=_convert
        )
    opened = _open(value)
    if opened is value:
        return _single(value)
    if type(opened) is dict:
        return {key: _convert(item) for key, item in opened.items()}
    return [*map(_convert, opened)] if type(opened) is list else _convert(opened)


def _preview(value: Any) -> object:
    """For `measure`: about what `value` will become, without serializing a model."""
    if _is_model(value):
        fields = [*_serialized_fields(value)]
        return fields[0] if fields and isinstance(value, RootModel) else fields
    if isinstance(value, bytes | bytearray):
        return value.decode("latin-1")
    if isinstance(value, dict) and None in value and "None" in value:
        # Inside a model, pydantic spells that key so, where `json` spells it "null".
        raise ValueError("two keys of one dict both become 'None'")
    if (opened := _open(value)) is not value:
        return opened
    # The model around it may know how to write it. If not, `_convert` reports that.
    with suppress(TypeError, ValueError):
        return _single(value)
    return None


def _open(value: Any) -> Any:
    """One level of a container as a dict or a list. Anything else comes back as it is."""
    if isinstance(value, Mapping):
        return with_text_keys(value.items(), _key)
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if isinstance(value, str | int | float):
        return as_builtin(value)
    if isinstance(value, Enum):
        return _open(value.value)
    if isinstance(value, Iterator):
        # Reading it would run the user's code after their function has returned, perhaps for ever.
        raise TypeError(f"it holds an iterator ({type(value).__name__}), which needs list()")
    if isinstance(value, Outcome):
        # As data, a failed one would pass for a success.
        raise TypeError("it holds an Outcome, which only a handler can return, and only by itself")
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _key(key: object) -> str:
    if isinstance(key, _SCALARS):
        return key_text(key)
    if isinstance(key, tuple):
        return ",".join(map(_key, key))
    if isinstance(key, Enum):
        return _key(key.value)
    # These would be walked with no limit, and could not become text anyway.
    if isinstance(key, frozenset | Iterator) or dataclasses.is_dataclass(key) or _is_model(key):
        return key_text(key)
    return key_text(_single(key))


def _single(value: object) -> object:
    try:
        return to_jsonable_python(value, fallback=_by_schema)
    except UnicodeDecodeError:
        raise ValueError("it holds bytes that are not UTF-8, which need base64") from None


def _by_schema(value: object) -> object:
    """pydantic writes some types, such as UUID, only when it is told which to expect."""
    if isinstance(value, os.PathLike):  # pydantic would take its `str`, which may be no path
        return os.fsdecode(value)
    kind: Any = type(value)
    adapter = _adapter(kind)
    return adapter.dump_python(value, mode="json", warnings=False) if adapter else as_builtin(value)


@lru_cache(maxsize=256)
def _adapter(kind: type) -> TypeAdapter[Any] | None:
    # Database drivers return their own subclasses of standard types.
    for base in kind.__mro__[:-1]:
        with suppress(PydanticUserError):
            return TypeAdapter(base)
    return None


def _is_model(value: object) -> bool:
    """pydantic's dataclasses count too."""
    return hasattr(type(value), "__pydantic_serializer__")


def _serialized_fields(model: Any) -> Iterator[object]:
    kind: Any = type(model)
    yield from (getattr(model, name, None) for name in _serialized_names(kind))
    yield from (getattr(model, "__pydantic_extra__", None) or {}).values()


@lru_cache(maxsize=256)
def _serialized_names(kind: Any) -> list[str]:
    """Not the fields that are excluded or replaced, which often point back at a parent."""
    declared = kind.__pydantic_decorators__
    if any(each.info.mode == "plain" for each in declared.model_serializers.values()):
        return []
    serializers = [each.info for each in declared.field_serializers.values()]
    replaced = {name for each in serializers if each.mode == "plain" for name in each.fields}
    fields = getattr(kind, "model_fields", None) or getattr(kind, "__pydantic_fields__", {})
    names = [
        name
        for name, field in fields.items()
        if not (field.exclude or replaced & {name, "*"})
        and not any(isinstance(each, PlainSerializer) for each in field.metadata)
    ]
    return [*names, *declared.computed_fields]
