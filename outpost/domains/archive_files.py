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
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from outpost.domains.fields import NUMBERS, Field
from outpost.domains.values import to_json
from outpost.model.errors import InvalidInput

# What a spreadsheet would run, and what `_read_cell` would take for something other than text.
_NEEDS_MARK = re.compile(r"""\s*[=+@\-＝＋＠－]|['\t\r\n]|\\x|\Z""")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")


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


def read_archive(path: Path, fields: list[Field]) -> Iterator[dict[str, Any]]:
    """The rows of an archive, by column, as they were stored."""
    stored = {field.column: field.stored for field in fields}
    csv.field_size_limit(2**31 - 1)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if path.suffix == ".jsonl":
                for row in map(json.loads, filter(str.strip, file)):
                    yield {name: _read_datum(value) for name, value in row.items()}
                return
            reader = csv.reader(file, strict=True)
            names = [name.removeprefix("'") for name in next(reader, [])]
            for cells in filter(None, reader):
                pairs = zip(names, cells, strict=True)
                yield {name: _read_cell(cell, stored.get(name, "")) for name, cell in pairs}
    except (OSError, ValueError, csv.Error, AttributeError, KeyError) as error:
        raise InvalidInput(f"{path} is not an archive as outpost wrote it: {error}") from None


def _read_cell(cell: str, stored: str) -> Any:
    if cell.startswith("'"):
        return cell[1:]
    if cell.startswith("\\x"):
        return bytes.fromhex(cell[2:])
    if stored in (*NUMBERS, "any") and (cell in ("inf", "-inf") or _NUMBER.fullmatch(cell)):
        # A decimal with more digits than a float holds goes back as text.
        number = int(cell) if cell.lstrip("-").isdigit() else float(cell)
        return number if repr(number) == cell else cell
    return cell or None


def _read_datum(value: Any) -> Any:
    if isinstance(value, dict):
        return bytes.fromhex(value["hex"]) if "hex" in value else float(value["float"])
    return value
