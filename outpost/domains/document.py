"""A YAML file as plain data and line numbers, read within fixed limits."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from outpost.domains.problems import Problems, Where

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_EXPANDED_CHARACTERS = 8 * MAX_BYTES

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_QUOTE_IT = "If the value starts with one of * @ ! & % { or holds a colon, quote it"


class _Spelled(float):
    """A number that keeps its spelling, so that 1.10 is still "1.10" where text is wanted."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return str(self._text)


class _Unreadable(Exception):
    def __init__(self, event: Any, message: str) -> None:
        self.line = event.start_mark.line + 1
        self.message = message


def read_document(path: Path, problems: Problems) -> Any:
    """The file's data. Fills `problems.lines`, and raises `DomainError` unless the file is YAML."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return _Builder(YAML(typ="safe", pure=True).parse(content), problems).document()
        line, message = 1, f"the file is larger than {MAX_BYTES // 1024} KiB. Split the domain"
    except OSError as error:
        line, message = 1, f"cannot read the file: {error.strerror}"
    except _Unreadable as error:
        line, message = error.line, error.message
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        message = f"this is not valid YAML: {error.problem}. {_remedy(error, content, line)}"
    except YAMLError as error:
        line = content.count(b"\n", 0, getattr(error, "position", 0)) + 1
        message = f"{str(error).splitlines()[0]}. Save the file as UTF-8 text"
    problems.add_at_line(line, message)
    problems.raise_any()
    return None


def _remedy(error: MarkedYAMLError, content: bytes, line: int) -> str:
    """Text that was pasted from a web page or a chat brings mistakes that are hard to see."""
    near = content.splitlines()[max(line - 2, 0) : line]
    if "'\\t'" in str(error.problem):
        return "Indent with spaces"
    if near and near[-1].startswith(b"```"):
        return "Remove the ``` lines"
    if any("\N{NO-BREAK SPACE}".encode() in each for each in near):
        return "Replace the no-break spaces on this line or the one above with plain ones"
    return _QUOTE_IT


class _Builder:
    """Works from the parser's events, so that a limit stops it before the rest is read."""

    def __init__(self, stream: Iterator[Any], problems: Problems) -> None:
        self._stream = stream
        self._problems = problems
        self._anchors: dict[str, Any] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Any:
        data = None
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                value = self._value(event, ())
                if data is not None and value is not None:
                    raise _Unreadable(event, "a file holds one domain. Remove the second document")
                data = data if value is None else value
        return data

    def _count(self, event: Any, where: Where, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if len(where) > MAX_DEPTH:
            raise _Unreadable(event, f"values are nested more than {MAX_DEPTH} deep. Flatten them")
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise _Unreadable(
                event,
                f"with its aliases expanded, the file has more than {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARACTERS:,} characters. Split the domain",
            )

    def _value(self, event: Any, where: Where) -> Any:
        self._problems.lines.setdefault(where, event.start_mark.line + 1)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(event, f'"*{event.anchor:.40}" names no anchor. {_QUOTE_IT}')
            return self._copy(self._anchors[event.anchor], event, where)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _Unreadable(event, 'YAML reads a leading "!" as a tag: quote it')
        self._count(event, where)
        value: Any
        if isinstance(event, events.ScalarEvent):
            value = event.value if event.style or event.tag else _plain(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._value(item, (*where, n)) for n, item in enumerate(self._children())]
        else:
            value = self._mapping(where)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _mapping(self, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, events.ScalarEvent):
                raise _Unreadable(event, f"a key must be a plain name. {_QUOTE_IT}")
            key, line = event.value, event.start_mark.line + 1
            first = self._problems.lines.setdefault((*where, key), line)
            value = self._value(next(self._stream), (*where, key))
            if key == "<<":
                for mapping in value if isinstance(value, list) else [value]:
                    if not isinstance(mapping, dict):
                        raise _Unreadable(event, '"<<" merges a mapping: write "<<: *anchor"')
                    merged = mapping | merged
            elif key in own:
                self._problems.add_at_line(line, f'"{key:.80}" is also on line {first}. Keep one')
            else:
                own[key] = value
        return merged | own

    def _copy(self, value: Any, event: Any, where: Where) -> Any:
        self._count(event, where, value if isinstance(value, str) else "")
        if isinstance(value, list):
            return [self._copy(item, event, (*where, n)) for n, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._copy(item, event, (*where, key)) for key, item in value.items()}
        return value


def _plain(text: str) -> Any:
    """Times, dates, `on` and numbers with a leading zero stay text."""
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,18})", text):
        return int(text)
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,18})\.[0-9]+", text):
        return _Spelled(text)
    return text
