"""Message templates: `{field}` and `{#each records}...{/each}`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat

from outpost.model.errors import InvalidInput

_TAG = r"\{\s*([#/][^{}\n]*?)\s*\}"
# A tag that is alone on its line takes the line with it.
_LOOP = re.compile(rf"^[ \t]*{_TAG}[ \t]*(?:\n|\Z)|{_TAG}", re.MULTILINE)
# Whatever looks meant as a field is taken for one, so that a mistake is refused and never sent.
_FIELD = re.compile(r"(\{\{|\}\})|\{ *([\w$][^{}\n]*)\}")

# For each field, its text in every record.
Columns = Mapping[str, Sequence[str]]


class Template:
    """Sections alternate: outside a loop, inside one, outside again."""

    def __init__(self, text: str) -> None:
        pieces = _LOOP.split(text)
        tags = [" ".join((a or b).split()) for a, b in zip(pieces[1::3], pieces[2::3], strict=True)]
        if tags != ["#each records", "/each"] * (len(tags) // 2):
            found = " ".join(f"{{{tag}}}" for tag in tags)
            raise InvalidInput(
                f"{found:.100} is not a loop. Write {{#each records}}...{{/each}}, without nesting"
            )
        sections = [_FIELD.split(section) for section in pieces[::3]]
        self.fields = [name.strip() for parts in sections for name in parts[2::3] if name]
        self._formats = [_format(parts, self.fields) for parts in sections]

    def sections(self, columns: Columns, count: int) -> Iterator[tuple[str, ...]]:
        """For each of `count` records, every section filled in."""
        return zip(*(self._fill(each, columns, count) for each in self._formats), strict=True)

    def texts(self, columns: Columns, count: int) -> Iterator[str]:
        """For each of `count` records, the text of a message about it alone."""
        return self._fill("".join(self._formats), columns, count)

    def _fill(self, form: str, columns: Columns, count: int) -> Iterator[str]:
        return map(str.format, repeat(form, count), *(columns[name] for name in self.fields))


def _format(parts: list[str], fields: list[str]) -> str:
    """The section for `str.format`, with each field's position as its placeholder."""
    parts = parts.copy()
    parts[::3] = [text.replace("{", "{{").replace("}", "}}") for text in parts[::3]]
    parts[2::3] = [name and f"{{{fields.index(name.strip())}}}" for name in parts[2::3]]
    return "".join(filter(None, parts))


def _join(records: Sequence[Sequence[str]]) -> str:
    """One text from several records' sections. What is outside a loop comes from the first."""
    return "".join(
        "".join(record[n] for record in records) if n % 2 else section
        for n, section in enumerate(records[0])
    )


def compose(records: Sequence[Sequence[Sequence[str]]]) -> tuple[str, str]:
    """A message's subject and body, from those of each of its records."""
    subject = _join([record[0] for record in records])
    return one_line(subject), _join([record[1] for record in records])


def one_line(subject: str) -> str:
    """A line break in a subject would start another header."""
    if subject.isprintable():
        return subject
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", subject).strip()
