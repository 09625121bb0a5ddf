"""From a file's data to `DomainSpec`, going on past each mistake to find the next."""

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from outpost.domains.problems import Problems, Where, nearest, unknown
from outpost.domains.schema import SECTIONS
from outpost.domains.specs import DomainSpec, Spec

_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "keys and values, indented below it",
    "model_type": "keys and values, indented below it",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}
# These may be left empty.
_PROSE = ("description", "version", "message", "subject", "body")


def validate(document: Any, problems: Problems) -> tuple[DomainSpec, set[Where]]:
    """The spec without its invalid parts, and where those were."""
    data = _domain_section(document, problems)
    dropped: set[Where] = set()
    while True:
        try:
            return DomainSpec.model_validate(data), dropped
        except ValidationError as error:
            found = error.errors()
        # A misspelt key comes first, since respelling it may supply one that is missing.
        extra = [each for each in found if each["type"] == "extra_forbidden"]
        for each in extra:
            _respell(data, each["loc"], problems)
        for each in [] if extra else found:
            _drop(data, each, problems, dropped)


def _domain_section(document: Any, problems: Problems) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("domain"), dict):
        problems.add((), 'the file needs a "domain:" key, with "name:" indented below it')
        problems.raise_any()
    data: dict[str, Any] = document.pop("domain")
    for where, line in list(problems.lines.items()):
        if where[:1] == ("domain",):
            problems.lines[where[1:]] = line
    for key, value in document.items():
        if key in SECTIONS and not data.get(key):
            data[key] = value
        elif not key.startswith("x-"):
            problems.add((key,), 'it is outside "domain:". Indent it, or join it with its namesake')
    return data


def _respell(data: dict[str, Any], where: Where, problems: Problems) -> None:
    keys = _keys_at(DomainSpec, where[:-1])
    problems.add(where, unknown("key", str(where[-1]), keys))
    parent = _find(data, where[:-1])
    value = parent.pop(where[-1])
    if (meant := nearest(str(where[-1]), keys)) and meant not in parent:
        parent[meant] = value
        problems.lines[(*where[:-1], meant)] = problems.lines.get(where, 1)


def _drop(
    data: dict[str, Any], error: Mapping[str, Any], problems: Problems, dropped: set[Where]
) -> None:
    where: Where = error["loc"]
    if error["type"] == "missing":
        if where not in dropped:
            problems.add(where[:-1], f'"{where[-1]}" is missing. Add it')
        if where == ("name",):
            data["name"] = "unnamed"
            return
        where = where[:-1]
    elif error["input"] is None and isinstance(where[-1], str):
        # A key with nothing after it: an empty section or resource, or a forgotten value.
        if error["type"] in ("dict_type", "model_type"):
            _find(data, where[:-1])[where[-1]] = {}
            return
        if where[-1] not in _PROSE:
            problems.add(where, "it has no value. Add one, or remove the key")
    else:
        problems.add(where, _explain(error))
    while isinstance(where[-1], int):
        where = where[:-1]
    if where[-1] not in _PROSE or error["input"] is not None:
        dropped.add(where)
    if isinstance(parent := _find(data, where[:-1]), dict):
        parent.pop(where[-1], None)
    elif isinstance(parent, str):
        dropped.add(where[:-1])
        _find(data, where[:-2]).pop(where[-2])


def _explain(error: Mapping[str, Any]) -> str:
    value = error["input"]
    if error["type"] == "literal_error":
        return unknown("value", str(value), error["ctx"]["expected"].split("'")[1::2])
    if error["type"] == "string_type" and isinstance(value, dict | list):
        return "it must be text. If it starts with { or [, or holds a colon, quote it"
    if error["type"] in _EXPECTED:
        return f"it must be {_EXPECTED[error['type']]}, not {value!r:.60}"
    return str(error["msg"]).removeprefix("Value error, ").replace("Input", f"{value!r:.60}")


def _find(data: Any, where: Where) -> Any:
    for key in where:
        data = data.get(key) if isinstance(data, dict) else data and data[key]
    return data


def _keys_at(annotation: Any, where: Where) -> list[str]:
    if get_origin(annotation) in (dict, list):
        return _keys_at(get_args(annotation)[-1], where[1:])
    if get_origin(annotation):
        return _keys_at(get_args(annotation)[0], where)
    assert issubclass(annotation, Spec)
    fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
    return _keys_at(fields[where[0]].annotation, where[1:]) if where else list(fields)
