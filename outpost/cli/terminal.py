"""Tables and text for people. Whatever came from a user is printed as text, never obeyed."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import click

from outpost.operations.json_form import dumps

_GAP = "  "
_NARROWEST = 16
_WIDEST = 80  # Padding every row to one huge cell would make the output quadratic.
_COLOURS = {
    "green": "success finished ok active scheduled",
    "red": "failed failing overdue unreadable error",
    "yellow": "partial missed warning waiting unfinished claimed",
    "cyan": "running queued due",
    "bright_black": "skipped cancelled disabled retired ended pending completed",
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words.split()}


class Column(NamedTuple):
    """On a narrow terminal `elastic` columns are cut short, and the highest `spare` goes first."""

    title: str
    elastic: bool = False
    spare: int = 0
    paint: Callable[[str], str] | None = None
    right: bool = False


def line(text: object) -> str:
    """Control and direction characters are spelled out."""
    text = str(text)
    if text.isprintable():
        return text
    text = " ".join(text.split())
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def block(text: str, indent: str = "  ") -> str:
    """Several lines, each with its own indentation."""
    rows = (row.expandtabs() for row in text.rstrip().split("\n"))
    return "\n".join(indent + " " * (len(r) - len(r.lstrip(" "))) + line(r.lstrip()) for r in rows)


def painted(text: str, status: str | None = None) -> str:
    """In the colour of a status, which is by default the first word."""
    colour = _COLOUR_OF.get(status or text.partition(" ")[0].rstrip(","))
    return click.style(text, fg=colour) if colour else text


def heading(text: str) -> None:
    click.secho(f"\n{line(text)}", bold=True)


def note(text: str) -> None:
    click.echo(line(text), err=True)


def print_json(value: object) -> None:
    click.echo(dumps(value), color=True)  # it holds no escapes to strip


def print_fields(fields: dict[str, object]) -> None:
    shown = {name: line(value) for name, value in fields.items() if value}
    width = max(map(len, shown), default=0)
    for name, text in shown.items():
        label = click.style(name.ljust(width), dim=True)
        click.echo(f"{label}{_GAP}{painted(text) if name in ('State', 'Status') else text}")


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[str]]) -> None:
    """A pipe gets every column whole. Not rich's table, which takes seconds for 10,000 rows."""
    cells = [[*map(line, each)] for each in zip([c.title for c in columns], *rows, strict=True)]
    on_terminal = sys.stdout.isatty()
    widths = {
        place: _column_width(each, on_terminal and columns[place].elastic)
        for place, each in enumerate(cells)
        if any(each[1:])
    }
    if on_terminal:
        _fit(columns, widths, shutil.get_terminal_size().columns)
    laid_out = []
    for place, width in widths.items():
        column = columns[place]
        # Most columns repeat a few values.
        done = {text: _cell(column, text, width, on_terminal) for text in {*cells[place]}}
        laid_out.append(map(done.__getitem__, cells[place]))
    head, *body = (_GAP.join(row).rstrip() for row in zip(*laid_out, strict=True))
    click.secho(head, bold=True)
    click.echo("\n".join(body), color=True)


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """A bar, or with no total a spinner, on a terminal only. Yields what advances it."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich import progress as rich
    from rich.console import Console

    middle = [rich.BarColumn(), rich.MofNCompleteColumn()] if total else []
    columns = [rich.SpinnerColumn(), rich.TextColumn(label, markup=False), *middle]
    console = Console(stderr=True)
    with rich.Progress(*columns, rich.TimeElapsedColumn(), console=console, transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda steps: bar.advance(task, steps)


def _column_width(cells: Sequence[str], may_be_cut: bool) -> int:
    """A cell that is too wide to pad the others to, and is not cut short, overflows."""
    return max(width for width in map(_width, cells) if may_be_cut or width <= _WIDEST)


def _fit(columns: Sequence[Column], widths: dict[int, int], room: int) -> None:
    def excess(squeezed: bool) -> int:
        used = (
            min(w, _NARROWEST) if squeezed and columns[n].elastic else w for n, w in widths.items()
        )
        return sum(used) + len(_GAP) * (len(widths) - 1) - room

    for place in sorted(widths, key=lambda place: -columns[place].spare):
        if columns[place].spare and excess(True) > 0:
            del widths[place]
    elastic = [place for place in widths if columns[place].elastic]
    while elastic and (over := excess(False)) > 0:
        widest = max(elastic, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] = max(widths[widest] - max(over // 4, 1), _NARROWEST)


def _cell(column: Column, text: str, width: int, on_terminal: bool) -> str:
    if on_terminal and column.elastic and _width(text) > width:
        from rich.cells import set_cell_size

        text = set_cell_size(text, width - 1) + "…"
    padding = " " * (width - _width(text))
    if on_terminal and column.paint and text != column.title:
        text = column.paint(text)
    return padding + text if column.right else text + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
