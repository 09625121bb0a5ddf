"""The JSON Schema of a domain file, for editors."""

from typing import Any, get_args

from outpost.domains.specs import DomainSpec, FieldType

SECTIONS = ("resources", "people", "channels", "rules", "notifications", "schedules")
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def json_schema() -> dict[str, Any]:
    domain = _loosened(DomainSpec.model_json_schema())
    definitions = domain.pop("$defs")
    definitions["FieldSpec"] = {
        "anyOf": [{"enum": [*get_args(FieldType)]}, definitions["FieldSpec"]]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "outpost domain",
        "type": "object",
        "required": ["domain"],
        "properties": {"domain": domain} | {name: domain["properties"][name] for name in SECTIONS},
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
        "$defs": definitions,
    }


def _loosened(node: Any) -> Any:
    """Add the short spellings that the models' validators accept, which pydantic cannot see."""
    if isinstance(node, list):
        return [_loosened(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _loosened(value) for key, value in node.items() if key != "title"}
    kind = node.get("type")
    if kind == "string" and "enum" not in node:
        return node | {"type": ["string", "number", "boolean"]}
    if kind == "array" and "$ref" not in node["items"]:
        return node | {"type": ["array", "string"]}
    if kind in ("integer", "boolean"):
        return {"anyOf": [node, _VARIABLE]}
    return node
