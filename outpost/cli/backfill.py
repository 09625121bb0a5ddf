"""`outpost backfill`"""

import sys
import time
from collections import Counter
from datetime import tzinfo
from functools import partial
from typing import Any

import click

from outpost.cli import options, terminal
from outpost.cli.access import declared, name_argument, opened
from outpost.cli.controls import patience, waiting, warn_of_idle_queues
from outpost.cli.wording import counted, stamp
from outpost.model.errors import NotFound
from outpost.model.instants import to_ms
from outpost.model.names import slot_job_id
from outpost.operations import backfill as operation
from outpost.operations.backfill import Backfill
from outpost.operations.controls import wait_for
from outpost.operations.startable import refuse_local
from outpost.store.store import Store
from outpost.triggers import load_zone

_LISTED = 10


@click.command()
@name_argument
@options.modules
@click.option("--from", "start", required=True, metavar="WHEN", help="A date, a timestamp, or 7d.")
@click.option("--to", "end", default="now", metavar="WHEN", help="Included. Default: now.")
@click.option(
    "--include-forgotten", is_flag=True, help="Also slots that a full history has no entry for."
)
@click.option("--dry-run", is_flag=True, help="Only preview.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Needed without a terminal.")
@waiting
@options.as_json
@options.redis
def backfill(
    name: str,
    start: str,
    end: str,
    include_forgotten: bool,
    dry_run: bool,
    yes: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Publish past slots of NAME, except those that its history shows as done or in flight.

    The range may hold 1,000 slots. Dates are read in the schedule's zone. MODULES are needed only
    if it has functions or an RqCall, or no scheduler has seen it.
    """
    limit = patience(wait, timeout)
    refuse_local(name)
    with opened(flags) as store:
        run = partial(
            operation.backfill,
            store,
            name,
            declared=declared(store, name, flags),
            include_forgotten=include_forgotten,
        )
        plan = run(start, end, preview=True)
        if not as_json:
            _preview(plan, load_zone(plan.time_zone))
        if plan.slots and not dry_run:
            _confirm(plan, yes)
            # The range as it was previewed, though "now" has moved on.
            with terminal.progress("Publishing", len(plan.slots)) as advance:
                plan = run(plan.start, plan.end, progress=advance)
            warn_of_idle_queues(store)
            if not as_json:
                click.echo(f"Published {counted(len(plan.slots), 'job')}.")
        if as_json:
            terminal.print_json(plan)
        if limit and not plan.preview:
            _await_jobs(store, plan, limit)


def _preview(plan: Backfill, zone: tzinfo) -> None:
    left_out = {"done": plan.done, "in flight": plan.in_flight}
    reach = plan.history_from
    terminal.print_fields(
        {
            "Range": f"{stamp(plan.start, zone)} to {stamp(plan.end, zone)}",
            "History": f"reaches back to {stamp(reach, zone)}" if reach else "holds no slot",
            "Left out": ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count),
            "Forgotten": plan.forgotten
            and f"{counted(plan.forgotten, 'slot')} may have run, before the history filled up. "
            "Only --include-forgotten publishes them",
            "Unrecorded": plan.unrecorded and f"{counted(plan.unrecorded, 'slot')} with no entry",
            "To publish": counted(len(plan.slots), "slot"),
        }
    )
    lines = [stamp(slot, zone) for slot in plan.slots]
    if len(lines) > _LISTED:
        lines[_LISTED - 4 : -3] = [f"... {len(lines) - _LISTED + 1:,} more"]
    for line in lines:
        click.echo(f"  {line}")


def _confirm(plan: Backfill, yes: bool) -> None:
    if yes:
        return
    jobs = counted(len(plan.slots), "job")
    if not sys.stdin.isatty():
        raise click.ClickException(f"nothing was published. Add --yes to publish {jobs}")
    click.confirm(f"Publish {jobs}?", abort=True, err=True)


def _await_jobs(store: Store, plan: Backfill, limit: float) -> None:
    deadline = time.monotonic() + limit
    statuses: Counter[str] = Counter()
    with terminal.progress("Running", len(plan.slots)) as advance:
        for slot in plan.slots:
            job_id = slot_job_id(plan.name, to_ms(slot))
            try:
                statuses[wait_for(store, job_id, deadline - time.monotonic()).status] += 1
            except NotFound:  # it ended, and left the history, during the wait for an earlier one
                statuses["no longer recorded"] += 1
            advance(1)
    summary = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    if statuses.keys() - {"success", "skipped"}:
        raise click.ClickException(f"not every job is known to have succeeded: {summary}")
    terminal.note(f"Ended: {summary}.")
