"""The OpenAPI document, derived from the endpoints and the classes that they return."""

import dataclasses
import inspect
import re
from datetime import date, datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from outpost import __version__
from outpost.operations.json_form import json_keys
from outpost.web.api import ENDPOINTS
from outpost.web.endpoint import PREFIX, Endpoint, Started
from outpost.web.failures import ERRORS, Problem
from outpost.web.parameters import Nothing

Schema = dict[str, Any]

_SIMPLE: dict[Any, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    datetime: {"type": "string", "format": "date-time"},
    date: {"type": "string", "format": "date"},
}
_PARTS = {
    "domain": "`default` for Python schedules, `local` for local jobs, or a domain file's name.",
    "name": "The schedule's name, with or without the domain that begins it.",
    "id": "Percent-encoded, slashes too.",
}


@cache
def document() -> Schema:
    components: dict[str, Schema] = {}
    paths = {PREFIX + e.path: {e.method.lower(): _operation(e, components)} for e in ENDPOINTS}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "outpost",
            "version": __version__,
            "description": "A GET takes either token. A POST takes the admin token.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": dict(sorted(components.items())),
        },
    }


def _operation(endpoint: Endpoint, components: dict[str, Schema]) -> Schema:
    types, changes = endpoint.types, endpoint.method == "POST"
    parts = re.findall(r"{(\w+)}", endpoint.path)
    parameters = [
        {
            "name": n,
            "in": "path",
            "required": True,
            "description": _PARTS[n],
            "schema": _SIMPLE[str],
        }
        for n in parts
    ]
    for name, schema in types["query"].model_json_schema()["properties"].items():
        meaning = schema.pop("description")
        parameters.append({"name": name, "in": "query", "description": meaning, "schema": schema})

    answer = _content(_schema(types["return"], components))
    responses = {"200": {"description": "Done.", **answer}}
    if types["return"] is Started:
        link = {"Location": {"description": "The job.", "schema": _SIMPLE[str]}}
        responses["202"] = {"description": "The job has not ended yet.", "headers": link, **answer}
    problem = _content(_schema(Problem, components))
    for status in sorted((400, 401, 403, 503, *[404] * bool(parts), *[409, 413] * changes)):
        responses[str(status)] = {"description": ERRORS[status][1], **problem}

    first, *rest = endpoint.handler.__name__.split("_")
    operation: Schema = {
        "operationId": first + "".join(map(str.title, rest)),
        "summary": inspect.getdoc(endpoint.handler),
        "parameters": parameters,
        "responses": responses,
    }
    if types["body"] is not Nothing:
        body = types["body"].model_json_schema()
        operation["requestBody"] = {"required": "required" in body, **_content(body)}
    return operation


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _schema(kind: Any, components: dict[str, Schema], item: Any = None) -> Schema:
    """`item` is what the type variable of a generic class stands for."""
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(kind, TypeVar):
        return _schema(item, components)
    if origin is Literal:
        return {"type": "string", "enum": [*arguments]}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(each, components, item) for each in arguments]}
    if origin in (list, tuple):
        return {"type": "array", "items": _schema(arguments[0], components, item)}
    if origin is dict:
        names, values = (_schema(each, components) for each in arguments)
        return {"type": "object", "propertyNames": names, "additionalProperties": values}
    if not dataclasses.is_dataclass(origin or kind):
        return _SIMPLE[kind]
    record: type = origin or kind
    name = "".join(each.__name__ for each in (*arguments, record))
    if name not in components:
        hints = get_type_hints(record)
        properties = {
            key: _schema(
                hints.get(field) or get_type_hints(getattr(record, field).fget)["return"],
                components,
                *arguments,
            )
            for field, key in json_keys(record)
        }
        components[name] = {"type": "object", "properties": properties, "required": [*properties]}
    return {"$ref": f"#/components/schemas/{name}"}
