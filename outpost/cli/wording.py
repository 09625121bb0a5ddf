"""Times, counts and entries in few words."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo

import click

from outpost.cli.terminal import Column, block, heading, painted, print_fields, print_table
from outpost.model.entry import Entry
from outpost.operations import wording

_MARKS = {"success": "✓", "failed": "✗", "partial": "~", "missed": "!", "skipped": "-"}
_MARKS["cancelled"] = "c"
_STATUS_OF = {mark: status for status, mark in _MARKS.items()}

counted = wording.counted


def span(seconds: float | None) -> str:
    return "" if seconds is None else wording.span(seconds, wording.TIGHT)


def relative(instant: datetime | None, now: datetime) -> str:
    return wording.relative(instant, now, wording.TIGHT) if instant else ""


def stamp(instant: datetime | None, zone: tzinfo = UTC) -> str:
    return f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" if instant else ""


def value_text(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def strip(recent: Sequence[str]) -> str:
    """One mark an entry, the latest on the right."""
    return "".join([_MARKS[status] for status in reversed(recent)])


def paint_strip(marks: str) -> str:
    return "".join(painted(mark, _STATUS_OF[mark]) for mark in marks)


def print_entries(entries: Sequence[Entry], zone: tzinfo, *, ids: bool = False) -> None:
    """With `ids` the job ids stay, however narrow the terminal."""
    columns = [
        Column("SLOT", spare=ids),
        Column("STATUS", paint=painted),
        Column("ORIGIN", spare=3),
        Column("LATE", spare=5, right=True),
        Column("TOOK", spare=2, right=True),
        Column("JOB", spare=0 if ids else 4),
        Column("DETAIL", elastic=True, spare=ids),
    ]
    print_table(columns, (_row(entry, zone) for entry in entries))


def print_entry(entry: Entry) -> None:
    print_fields(
        {
            "Job": entry.job_id,
            "Status": entry.status,
            "Schedule": entry.origin != "one-off" and f"{entry.schedule} ({entry.origin})",
            "Handler": entry.handler,
            "Run": entry.run_id,
            "Slot": stamp(entry.slot),
            "Started": stamp(entry.started_at),
            "Took": span(entry.duration),
            "Attempts": entry.attempts,
            "Worker": entry.worker,
            "Reason": entry.reason,
            "Result": value_text(entry.result),
            "Error": entry.error,
        }
    )
    if entry.traceback:
        heading("Traceback")
        click.echo(block(entry.traceback))


def _row(entry: Entry, zone: tzinfo) -> tuple[str, ...]:
    records = ", ".join(f"{n} {name}" for name, n in wording.record_counts(entry).items())
    detail = entry.error or records or entry.reason or value_text(entry.result)
    if entry.attempts > 1:
        detail = f"{entry.attempts} attempts. {detail}"
    if stretch := entry.count > 1:
        detail += f", until {stamp(entry.last_slot, zone)}"
    return (
        stamp(entry.slot, zone),
        f"{entry.status} ×{entry.count:,}" if stretch else entry.status,
        entry.origin if entry.origin in ("manual", "backfill") else "",
        "" if stretch or entry.origin == "backfill" else span(entry.lateness),
        "" if stretch else span(entry.duration),
        entry.job_id or "",
        detail,
    )
