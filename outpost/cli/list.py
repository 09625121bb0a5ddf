"""`outpost list`"""

import gc
import sys
from datetime import datetime
from functools import cache, partial
from typing import Any

import click

from outpost.cli import options, terminal, wording
from outpost.cli.access import opened
from outpost.cli.terminal import Column, painted
from outpost.model.instants import from_ms
from outpost.operations.overview import STATES, Overview, ScheduleSummary

_RECENT = 10
_COLUMNS = [
    Column("NAME"),
    Column("DOMAIN", spare=4),
    Column("WHEN", elastic=True, spare=1),
    Column("STATE", paint=painted),
    Column("NEXT"),
    Column("LAST", spare=2, paint=painted),
    Column("RECENT", spare=3, paint=wording.paint_strip),
]


@click.command("list")
@click.argument("prefix", default="")
@click.option("--domain", help="Only this domain. Python schedules are in `default`.")
@click.option("--search", default="", metavar="WORDS", help="In name, rule, handler, description.")
@click.option("--state", metavar="STATE", help=f"{', '.join(STATES)}.")
@click.option("--troubled", is_flag=True, help="Only those that fail, missed or are overdue.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Default: all.")
@click.option(
    "--offset", type=click.IntRange(0), default=0, metavar="N", help="Leave out the first N."
)
@options.as_json
@options.redis
def list_schedules(
    prefix: str,
    domain: str | None,
    search: str,
    state: str | None,
    troubled: bool,
    limit: int | None,
    offset: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """List the schedules, or those whose names start with PREFIX. Those in trouble come first."""
    gc.disable()  # nothing that is read here becomes garbage before the end
    with opened(flags) as store:
        page = Overview(store, prefix).page(
            domain=domain,
            search=search,
            state=state,
            health="troubled" if troubled else None,
            troubled_first=True,
            offset=offset,
            limit=limit,
            recent=_RECENT if as_json or sys.stdout.isatty() else 0,
        )
        now, location = from_ms(store.time()), store.location
    gc.freeze()  # or the interpreter would search it all for garbage as it exits
    if as_json:
        terminal.print_json(page)
    elif page.items:
        _print(page.items, now)
        if len(page.items) < page.total:
            terminal.note(f"{len(page.items):,} of {page.total:,} schedules.")
    elif prefix or domain or search or state or troubled or offset:
        terminal.note("No schedule matches.")
    else:
        terminal.note(f"Redis ({location}) knows no schedule yet: start a scheduler, or store one.")


def _print(summaries: tuple[ScheduleSummary, ...], now: datetime) -> None:
    relative = cache(partial(wording.relative, now=now))
    several_domains = len({each.domain for each in summaries}) > 1
    rows = (
        (
            each.name,
            each.domain if several_domains else "",
            each.when,
            state_text(each),
            relative(each.next_slot),
            f"{last.status} {relative(last.finished_at)}" if (last := each.last) else "",
            wording.strip(each.recent),
        )
        for each in summaries
    )
    terminal.print_table(_COLUMNS, rows)


def state_text(summary: ScheduleSummary) -> str:
    if summary.health == "overdue":
        return f"overdue {wording.span(round(summary.overdue_seconds))}"
    if summary.health == "ok" or summary.state == "unreadable":
        return summary.state
    return summary.health if summary.state == "active" else f"{summary.state}, {summary.health}"
