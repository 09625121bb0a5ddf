"""`outpost next`"""

import json
from datetime import UTC, datetime

import click

from outpost.cli import options
from outpost.model.errors import InvalidInput
from outpost.triggers import load_zone, parse_trigger


@click.command("next")
@click.argument("trigger")
@click.option("--time-zone", default="UTC", metavar="ZONE", help="Such as Europe/Paris (UTC).")
@click.option("--after", metavar="ISO", help="Default: now. With no offset it is read in the zone.")
@click.option("--count", type=click.IntRange(1, 100_000), default=5, metavar="N", help="(5)")
@options.as_json
def next_slots(trigger: str, time_zone: str, after: str | None, count: int, as_json: bool) -> None:
    """Show the next slots of TRIGGER: cron text, a phrase like "daily at 6am", or a timestamp."""
    rule = parse_trigger(trigger, time_zone)
    try:
        slot: datetime | None = (
            datetime.fromisoformat(after.strip().upper()) if after else datetime.now(UTC)
        )
    except ValueError:
        raise InvalidInput(
            f'--after "{after}" is not a timestamp: write it as in 2026-03-28T12:00:00Z'
        ) from None
    if slot and slot.tzinfo is None:
        slot = slot.replace(tzinfo=load_zone(time_zone))
    slots: list[datetime] = []
    while slot and len(slots) < count:
        if slot := rule.next(slot):
            slots.append(slot)

    texts = [each.isoformat(timespec="milliseconds").replace("+00:00", "Z") for each in slots]
    if as_json:
        click.echo(
            json.dumps({"description": rule.describe(), "timeZone": rule.time_zone, "slots": texts})
        )
        return
    click.echo(rule.describe(), err=True)
    for text, each in zip(texts, slots, strict=True):
        click.echo(f"{text}  {each.astimezone(rule.zone):%a %Y-%m-%d %H:%M:%S %Z}")
    if not slots:
        click.echo("It has no later slot.", err=True)
