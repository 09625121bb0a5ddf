"""Archive files: writing them so that a kill loses and doubles nothing, and reading them back.

A file is first written and synced under a hidden name. The transaction that deletes its rows also
puts that name in the outbox, and only then is the file renamed. So a visible archive holds
exactly the rows of a committed transaction, and a hidden one that the outbox does not list holds
rows that are still in the table.
"""

import csv
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from outpost.domains.fields import MOMENTS, NUMBERS, Field
from outpost.domains.values import to_json
from outpost.model.errors import InvalidInput

# What a spreadsheet would run, and what `_read_cell` would take for something other than text.
_NEEDS_MARK = re.compile(r"""\s*[=+@\-＝＋＠－]|['\t\r\n]|\\x|\Z""")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")

# The column that a name in an archive stands for.
Finder = Callable[[str], Field | None]


def stage(path: Path, form: str, fields: list[Field], rows: Sequence[Sequence[Any]]) -> None:
    made = [folder for folder in (path.parent, *path.parent.parents) if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    names = [field.column for field in fields]
    with path.open("x", encoding="utf-8", newline="") as file:
        if form == "csv":
            columns = [
                [_cell(value, field.stored) for value in values]
                for field, values in zip(fields, zip(*rows, strict=True), strict=True)
            ]
            writer = csv.writer(file)
            writer.writerow(_cell(name, "string") for name in names)
            writer.writerows(zip(*columns, strict=True))
        else:
            file.writelines(
                to_json(dict(zip(names, map(_datum, row), strict=True))) + "\n" for row in rows
            )
        file.flush()
        os.fsync(file.fileno())
    for folder in (path.parent, *(each.parent for each in made)):
        _sync(folder)


def release(staged: Path, path: Path) -> None:
    """Give a staged file its name. Calling it again does nothing."""
    if not path.exists():
        try:
            staged.rename(path)
        except FileNotFoundError:
            if not path.exists():
                raise
    elif staged.exists():
        raise FileExistsError(
            f"{path} exists already. Move it, so that {staged.name} can take its name"
        )
    _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _cell(value: Any, stored: str) -> Any:
    if type(value) is str:
        if stored in MOMENTS:
            return value if _ISO.match(value) else f"'{value}"
        return f"'{value}" if stored in (*NUMBERS, "any") or _NEEDS_MARK.match(value) else value
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return str(value).lower() if isinstance(value, bool) else value


def _datum(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return str(value) if isinstance(value, Decimal) else value


def read_archive(path: Path, find: Finder) -> Iterator[dict[str, Any]]:
    """The rows of an archive as they were stored, by column. A name that has none is kept."""
    csv.field_size_limit(2**31 - 1)
    read = _read_jsonl if path.suffix.lower() == ".jsonl" else _read_csv
    line = 0

    def counted(file: Iterable[str]) -> Iterator[str]:
        nonlocal line
        for text in file:
            line += 1
            yield text

    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from read(counted(file), cache(partial(_column, find)))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except (ValueError, csv.Error, AttributeError, KeyError, TypeError) as error:
        raise InvalidInput(f"{path}:{line}: this is not as outpost wrote it: {error}") from None


def _column(find: Finder, name: str) -> Field:
    return find(name) or Field(name, "", "")


def _read_jsonl(lines: Iterator[str], column: Callable[[str], Field]) -> Iterator[dict[str, Any]]:
    for row in map(json.loads, filter(str.strip, lines)):
        yield {column(name).column: _read_datum(value) for name, value in row.items()}


def _read_csv(lines: Iterator[str], column: Callable[[str], Field]) -> Iterator[dict[str, Any]]:
    """To restore only some rows, people delete the others in a spreadsheet, and save."""
    header = next(filter(str.strip, lines), "")

    def known_names(delimiter: str) -> int:
        return sum(bool(column(name.strip('"\r\n')).kind) for name in header.split(delimiter))

    delimiter = max(",;\t", key=known_names)
    reader = csv.reader(chain([header], lines), delimiter=delimiter, strict=True)
    fields = [column(name.removeprefix("'")) for name in next(reader)]
    for cells in filter(None, reader):
        if len(fields) > 1 and not (any(cells) if len(cells) > 1 else cells[0].strip()):
            continue
        if len(cells) != len(fields):
            raise ValueError(f"the row has {len(cells)} cells, and the header {len(fields)}")
        yield {
            field.column: _read_cell(cell, field)
            for field, cell in zip(fields, cells, strict=True)
            if field.column or cell
        }


def _read_cell(cell: str, field: Field) -> Any:
    if not cell:
        return None
    if cell.startswith("'"):
        return cell[1:]
    if cell.startswith("\\x"):
        return bytes.fromhex(cell[2:])
    if field.stored in (*NUMBERS, "any") and (cell in ("inf", "-inf") or _NUMBER.fullmatch(cell)):
        # A decimal with more digits than a float holds goes back as text.
        number = int(cell) if cell.lstrip("-").isdigit() else float(cell)
        return number if repr(number) == cell else cell
    # Other text in these columns was written with a mark, so a spreadsheet has respelled this.
    if field.stored in NUMBERS and cell.lower() not in ("nan", "infinity", "-infinity"):
        raise ValueError(f"{field.column} is {cell!r:.60}. Write a number like 1234.5")
    if field.stored in MOMENTS and not (_ISO.match(cell) or _NUMBER.fullmatch(cell)):
        raise ValueError(f"{field.column} is {cell!r:.60}. Write a date like 2026-03-31")
    return cell


def _read_datum(value: Any) -> Any:
    if isinstance(value, dict):
        return bytes.fromhex(value["hex"]) if "hex" in value else float(value["float"])
    return value
