"""The syntax of `filter`, `skipIf`, `require` and `when`. `compiler` turns it into SQL."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from lark import Lark, Tree, UnexpectedInput

from outpost.domains.problems import unknown
from outpost.model.errors import InvalidInput

Node = Tree[Any]

MAX_LENGTH = 4000
# SQLite's parser, before 3.46, has a small fixed stack.
MAX_DEPTH = 16
RECORD = "$record."
CONSTANTS = {"true": True, "false": False, "null": None}

_USAGE = {
    "now": "now()",
    "today": "today()",
    "daysOld": "daysOld(field)",
    "daysUntil": "daysUntil(field)",
    "exists": "exists(Resource, condition)",
    "count": "count(Resource, condition)",
}
_ARITY = {"now": (0,), "today": (0,), "daysOld": (1,), "daysUntil": (1,)}
_INSTEAD = {"=": "==", "and": "&&", "&": "&&", "or": "||", "|": "||", "is": "== or !="}


@cache
def _parser() -> Lark:
    return Lark.open("expression.lark", rel_to=__file__, parser="lalr")


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InvalidInput(f"the expression is longer than {MAX_LENGTH:,} characters. Shorten it")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise InvalidInput(_explain(text, error)) from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
    if level:
        raise InvalidInput(f"the expression is nested more than {MAX_DEPTH} deep. Flatten it")
    if mistakes := list(_mistakes(tree)):
        raise InvalidInput(*mistakes)
    return tree


def _explain(text: str, error: UnexpectedInput) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        return f'"{text.strip()[-40:]}" ends too early. Add the missing value or bracket'
    found = str(token or text[error.pos_in_stream or 0])
    remedy = "Check the operators and brackets there"
    if found.lower() in _INSTEAD:
        remedy = f"Write {_INSTEAD[found.lower()]}"
    elif found in "'\"":
        remedy = "Close the quote"
    elif token is not None and token.type == "NAME":
        remedy = "Add an operator, or write the field's name without spaces"
    near = " ".join(text[max((error.pos_in_stream or 0) - 25, 0) :][:50].split())
    return f'unexpected "{found:.30}" in "{near}". {remedy}'


def _mistakes(tree: Node) -> Iterator[str]:
    for node in tree.iter_subtrees():
        first = str(node.children[0])
        if node.data == "variable" and not first.startswith(RECORD):
            yield f'"{first}" cannot be used here. Use $record.FIELD, now() or today()'
        elif node.data == "call" and first not in _USAGE:
            yield unknown("function", first, _USAGE)
        elif node.data == "call":
            arguments: list[Any] = node.children[1:]
            counted = len(arguments) in _ARITY.get(first, (1, 2))
            if not counted or (first not in _ARITY and arguments[0].data != "name"):
                yield f"{first} has the wrong arguments. Write {_USAGE[first]}"


def subqueries(tree: Node) -> Iterator[tuple[str, Node | None]]:
    """The resource and the condition of each `exists` and `count`."""
    for node in tree.find_data("call"):
        if node.children[0] not in _ARITY:
            yield str(node.children[1].children[0]), next(iter(node.children[2:]), None)


def conjuncts(tree: Node | None) -> list[Node]:
    if tree is None:
        return []
    if tree.data != "both":
        return [tree]
    return [part for child in tree.children for part in conjuncts(child)]


def link(node: Node) -> tuple[str, str] | None:
    """The two fields of `inner == $record.outer`, written either way round."""
    if node.data == "compare" and node.children[1] == "==":
        sides = {side.data: str(side.children[0]) for side in node.children[::2]}
        if sides.keys() == {"name", "variable"} and sides["name"] not in CONSTANTS:
            return sides["name"], sides["variable"].removeprefix(RECORD)
    return None
