"""`outpost show` and `outpost log`"""

from datetime import datetime, tzinfo
from typing import Any

import click

from outpost.cli import options, terminal
from outpost.cli.access import name_argument, opened, optional_name
from outpost.cli.list import state_text
from outpost.cli.wording import print_entries, relative, span, stamp, value_text
from outpost.model.instants import from_ms
from outpost.model.names import ONE_OFF
from outpost.operations import detail, history
from outpost.operations.detail import Policies, ScheduleDetail, Spread
from outpost.triggers import load_zone

_LATEST = 5


@click.command()
@name_argument
@options.as_json
@options.redis
def show(name: str, as_json: bool, **flags: Any) -> None:
    """Show the schedule NAME: its definition, statistics, next slots and latest entries."""
    with opened(flags) as store:
        found = detail.show(store, name)
        if as_json:
            terminal.print_json(found)
            return
        latest, now = history.log(store, name, limit=_LATEST).items, from_ms(store.time())
    zone = load_zone(found.time_zone)
    terminal.print_fields(
        {
            "Name": found.name,
            "Description": found.description,
            "State": state_text(found),
            "When": found.when,
            "Handler": found.handler and f"{found.handler}, on the queue {found.queue}",
            "Source": f"{found.source}, in the domain {found.domain}",
        }
        | (_policies(found.policies) if found.policies else {})
        | _statistics(found, zone, now)
    )
    if found.next_slots:
        terminal.heading("Next slots" + " (while disabled, skipped)" * (found.state == "disabled"))
        for slot in found.next_slots:
            click.echo(f"{slot.astimezone(zone):%a} {stamp(slot, zone)}  {relative(slot, now)}")
    if latest:
        click.echo()
        print_entries(latest, zone)


@click.command()
@optional_name
@click.option("--one-off", is_flag=True, help="The history that one-off jobs share.")
@click.option("--since", metavar="WHEN", help="A date, a timestamp, or an age such as 7d.")
@click.option("--until", metavar="WHEN", help="Likewise. A date covers its whole day.")
@click.option("--status", multiple=True, metavar="STATUS", help="Repeatable, or with commas.")
@click.option("--ids", is_flag=True, help="Show job ids even on a narrow terminal.")
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="(50)")
@click.option(
    "--offset", type=click.IntRange(0), default=0, metavar="N", help="Leave out the first N."
)
@options.as_json
@options.redis
def log(
    name: str | None,
    one_off: bool,
    ids: bool,
    as_json: bool,
    redis_url: str | None,
    home: str | None,
    **query: Any,
) -> None:
    """Show the history of the schedule NAME, latest slot first, in the schedule's zone."""
    if one_off == (name is not None):
        raise click.UsageError("give either a schedule's NAME or --one-off")
    name = ONE_OFF if name is None else name
    with opened({"redis_url": redis_url, "home": home}) as store:
        page, zone = history.log(store, name, **query), history.zone_of(store, name)
    if as_json:
        terminal.print_json(page)
    elif page.items:
        print_entries(page.items, zone, ids=ids or one_off)
        if page.next_offset:
            more = page.total - page.next_offset
            terminal.note(f"{more:,} more: add --offset {page.next_offset}, or raise --limit.")
    else:
        filtered = any(query[key] for key in ("since", "until", "status", "offset"))
        terminal.note("No entry matches." if filtered else "The history is empty.")


def _policies(policies: Policies) -> dict[str, object]:
    retry, late = policies.retry, policies.max_late_ms
    alerts = [f"{policies.alerts} URL{'s' * (policies.alerts > 1)}"] * bool(policies.alerts)
    return {
        "Run id": policies.run_id,
        "Input": value_text(policies.input),
        "From code": ", ".join(policies.code_only),
        "Overlap": policies.overlap,
        "Timeout": span(policies.timeout),
        "Retry": retry and f"{retry.attempts} attempts, first wait {span(retry.delay)}",
        "Jitter": policies.jitter and f"up to {span(policies.jitter)}",
        "Max late": "no limit" if isinstance(late, str) else late is not None and span(late / 1000),
        "Alerts": " and ".join(alerts + ["a ping"] * policies.ping),
    }


def _statistics(found: ScheduleDetail, zone: tzinfo, now: datetime) -> dict[str, object]:
    numbers, success = found.statistics, found.last_success
    totals = ", ".join(f"{count:,} {status}" for status, count in numbers.totals.items() if count)
    return {
        "Last success": f"{stamp(success, zone)}, {relative(success, now)}" if success else "never",
        "In flight": found.in_flight,
        "Totals": totals,
        "Success rate": numbers.success_rate is not None and f"{numbers.success_rate:.1%}",
        "Duration": _spread(numbers.duration),
        "Lateness": _spread(numbers.lateness),
    }


def _spread(spread: Spread | None) -> str | None:
    if spread is None:
        return None
    return f"median {span(spread.median)}, p95 {span(spread.p95)}, max {span(spread.max)}"
