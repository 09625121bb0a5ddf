"""Message templates: `{field}` and `{#each records}...{/each}`."""

import re
from collections.abc import Mapping, Sequence

from outpost.model.errors import InvalidInput

_TAG = r"\{\s*([#/][^{}\n]*?)\s*\}"
# A tag that is alone on its line takes the line with it.
_LOOP = re.compile(rf"^[ \t]*{_TAG}[ \t]*(?:\n|\Z)|{_TAG}", re.MULTILINE)
# Whatever looks meant as a field is taken for one, so that a mistake is refused and never sent.
_FIELD = re.compile(r"(\{\{|\}\})|\{ *([\w$][^{}\n]*)\}")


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

    def render(self, values: Mapping[str, str]) -> list[str]:
        """Each section, filled in for one record."""
        texts = [values[name] for name in self.fields]
        return [section.format(*texts) for section in self._formats]


def _format(parts: list[str], fields: list[str]) -> str:
    """The section for `str.format`, with each field's position as its placeholder."""
    parts = parts.copy()
    parts[::3] = [text.replace("{", "{{").replace("}", "}}") for text in parts[::3]]
    parts[2::3] = [name and f"{{{fields.index(name.strip())}}}" for name in parts[2::3]]
    return "".join(filter(None, parts))


def _join(records: Sequence[Sequence[str]]) -> str:
    """One text from several records' sections. What is outside a loop comes from the first."""
    if len(records) == 1:
        return "".join(records[0])
    return "".join(
        "".join(record[n] for record in records) if n % 2 else section
        for n, section in enumerate(records[0])
    )


def compose(records: Sequence[Sequence[Sequence[str]]]) -> tuple[str, str]:
    """A message's subject and body, from those of each of its records."""
    subject = _join([record[0] for record in records])
    if not subject.isprintable():
        # A line break in a subject would start another header.
        subject = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", subject).strip()
    return subject, _join([record[1] for record in records])
