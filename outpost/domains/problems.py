"""Mistakes in a domain file, gathered with their lines so that all are reported at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from outpost.model.errors import InvalidInput
from outpost.triggers import TriggerError

# The keys and list positions that lead from `domain:` to a value.
Where = tuple[str | int, ...]


class DomainError(InvalidInput):
    """A domain file has mistakes. Each of `problems` reads `file:line: message`."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class AlreadyReported(InvalidInput):
    """A part of the file cannot be checked, for a reason that has its own line."""


class Problems:
    def __init__(self, file: str, lines: dict[Where, int]) -> None:
        self.file = file
        self.lines = lines
        self._found: dict[tuple[int, str], None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def add(self, where: Where, message: str) -> None:
        known = (where[:length] for length in range(len(where), -1, -1))
        line = next((self.lines[path] for path in known if path in self.lines), 1)
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.80}" for key in where)
        self.add_at_line(line, f"{path[1:]}: {message}" if path else message)

    def add_at_line(self, line: int, message: str) -> None:
        self._found[line, message] = None

    @contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        """Note a refusal inside the block, and go on after it."""
        try:
            yield
        except AlreadyReported:
            pass
        except (InvalidInput, TriggerError) as error:
            for message in error.args:
                self.add(where, message)

    def report(self) -> list[str]:
        return [f"{self.file}:{line}: {message}" for line, message in sorted(self._found)]

    def raise_any(self) -> None:
        if self._found:
            raise DomainError(self.report())


def nearest(name: str, known: Iterable[str]) -> str | None:
    spellings = {each.lower(): each for each in known}
    close = get_close_matches(name[:80].lower(), spellings, n=1, cutoff=0.7)
    return spellings[close[0]] if close else None


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not one of `known`, with the likeliest remedy."""
    names = list(known)
    if close := nearest(name, names):
        remedy = f'Did you mean "{close}"?'
    elif names:
        remedy = f"Use one of {', '.join(names[:25])}"
    else:
        remedy = "None is declared: add it"
    return f'unknown {noun} "{name:.80}". {remedy}'
