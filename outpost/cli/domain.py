"""`outpost domain`. SQLAlchemy is imported inside the commands, so that help is quick."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from outpost.cli import options, signals, terminal
from outpost.model.errors import InvalidInput, OutpostError

if TYPE_CHECKING:
    from outpost.domains.domain import Domain
    from outpost.model.settings import Settings

_file = options.combined(
    click.argument("file", type=click.Path(dir_okay=False)),
    click.option("--home", metavar="DIR", help="Where the default database and Redis are kept."),
)
_now = click.option("--now", metavar="ISO", help="Act as if it were this time. Default: now.")
_limit = click.option("--limit", type=click.IntRange(0), default=20, help="How many to list (20).")


@click.group()
def domain() -> None:
    """YAML schedules that act on database records.

    To run them on time, give FILE to `outpost dev`, or to `outpost scheduler` and `outpost worker`.
    """


@domain.command()
@_file
@click.option(
    "--records",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A YAML file of records for the tables that this creates.",
)
@options.as_json
def init(file: str, records: Path | None, as_json: bool, **flags: Any) -> None:
    """Create the declared tables that are missing, and outpost's own."""
    from outpost.domains.tables import init_tables

    created = init_tables(_read(file, flags)[1], records)
    if as_json:
        click.echo(json.dumps({"created": created}))
    else:
        _say(f"Created {', '.join(created)}." if created else "Every table exists already.")


@domain.command()
@_file
@click.argument("schedule")
@_now
@options.as_json
@click.option("--redis-url", metavar="URL", help="Default: the embedded Redis.")
@options.logs
def run(file: str, schedule: str, now: str | None, as_json: bool, **flags: Any) -> None:
    """Run SCHEDULE here, and deliver its messages. Exits 1 if a record failed."""
    from outpost.cli import startup
    from outpost.domains.declarations import outcome_of, run_job, schedule_of
    from outpost.model.outcome import Outcome
    from outpost.operations.in_place import run_schedule
    from outpost.worker.registry import Handler, Registry
    from outpost.workflows.context import Context

    signals.interrupt_on_sigterm()
    settings, loaded = _read(file, flags)
    name = loaded.schedule_name(schedule)
    instant = _instant(loaded, name, now)
    result: dict[str, Any] = {}

    def handle(ctx: Context) -> Outcome:
        try:
            result.update(run_job(loaded, name, ctx, instant))
        except OutpostError as error:
            # Someone is waiting at a terminal, so the schedule's retries do not apply.
            return Outcome("failed", reason=str(error))
        return outcome_of(result)

    registry = Registry([Handler(loaded.full_name(name), handle)])
    with startup.connected(settings) as store:
        slot = round(instant.timestamp() * 1000)
        entry = run_schedule(store, registry, schedule_of(loaded, name), slot)
    if not result:
        raise click.ClickException(entry.error or entry.reason or f"the run was {entry.status}")
    if as_json:
        click.echo(json.dumps(result))
    else:
        files = f", {result['files']:,} archive file(s)" if result["files"] else ""
        _summarize(result, f"{result['delivered']:,} delivered{files}")
    raise SystemExit(1 if result["failed"] else 0)


@domain.command()
@_file
@click.argument("schedule")
@_now
@_limit
@options.as_json
def plan(
    file: str, schedule: str, now: str | None, limit: int, as_json: bool, **flags: Any
) -> None:
    """Show what a run of SCHEDULE would change and send. Changes nothing."""
    from outpost.domains.plan import plan_schedule
    from outpost.domains.run import Request

    loaded = _read(file, flags)[1]
    name = loaded.schedule_name(schedule)
    instant = _instant(loaded, name, now)
    result = plan_schedule(loaded, Request(name, "plan", instant, instant, manual=True), limit)
    if as_json:
        click.echo(json.dumps(result))
        return
    for event in result["changes"]:
        _say(f"{event['resource']} {event['recordId']} {_happening(event)}")
    _more(result["changeCount"] - len(result["changes"]), "changes")
    for message in result["messages"]:
        to = f" to {message['address']}" if message["address"] else ""
        _say(f"{message['channel']}{to}: {message['subject']}")
        for line in message["body"].splitlines()[:20]:
            _say(f"    {line}")
    _more(result["messageCount"] - len(result["messages"]), "messages")
    for start in result["workflows"]:
        _say(f"workflow {start['workflow']} for {start['key']}")
    _more(result["workflowCount"] - len(result["workflows"]), "workflows")
    _summarize(result, f"{result['messageCount']:,} to send")
    _say("This was a plan: nothing was changed or sent.")


@domain.command()
@_file
@click.argument("resource")
@click.argument("key")
@options.as_json
def history(file: str, resource: str, key: str, as_json: bool, **flags: Any) -> None:
    """Show what schedules have done to one record, oldest first."""
    from outpost.domains.tables import record_history

    events = record_history(_read(file, flags)[1], resource, key)
    if as_json:
        click.echo(json.dumps(events))
        return
    for event in events:
        when = (event["createdAt"] or "")[:19].replace("T", " ")
        _say(f"{when}  {event['actorId']} ({event['actorName']})  {_happening(event)}")
    if not events:
        _say(f"{resource} {key} has no history.")


@domain.command()
@_file
@click.option("--discard", type=int, multiple=True, metavar="ID", help="Give up on this item.")
@_limit
@options.as_json
def outbox(file: str, discard: tuple[int, ...], limit: int, as_json: bool, **flags: Any) -> None:
    """List what waits to be delivered. To try now: outpost domain run FILE _outbox."""
    from outpost.domains.tables import discard_messages, waiting_items

    loaded = _read(file, flags)[1]
    discarded = discard_messages(loaded, discard) if discard else 0
    count, items = waiting_items(loaded, limit)
    if as_json:
        click.echo(json.dumps({"waiting": count, "discarded": discarded, "items": items}))
        return
    for item in items:
        what = " ".join(filter(None, (item["channel"], item["kind"], item["address"])))
        _say(f"{item['id']}  {item['schedule']}  {what}: {item['subject']}")
        if item["error"]:
            _say(f"    attempt {item['attempts']} failed: {item['error']}")
    _say(f"{count:,} waiting" + (f", {discarded:,} discarded." if discard else "."))


@domain.command()
@_file
@click.argument("resource")
@click.argument("archives", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.as_json
def restore(
    file: str, resource: str, archives: tuple[Path, ...], as_json: bool, **flags: Any
) -> None:
    """Insert the rows of ARCHIVES, files or folders, into RESOURCE or _audit: all or none."""
    from outpost.domains.tables import restore_archives

    paths = [
        path
        for each in archives
        for path in ([each] if each.is_file() else sorted(each.rglob("*")))
        if path == each or path.suffix.lower() in (".csv", ".jsonl")
    ]
    count = restore_archives(_read(file, flags)[1], resource, paths)
    click.echo(json.dumps({"restored": count}) if as_json else f"Restored {count:,} rows.")


@domain.command()
def schema() -> None:
    """Print the JSON Schema of a domain file, for editors."""
    from outpost.domains.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


def _read(file: str, flags: dict[str, Any]) -> tuple[Settings, Domain]:
    from outpost.domains.consistency import read_domain
    from outpost.model.logs import configure_logging
    from outpost.model.settings import load_settings

    settings = load_settings(**flags)
    configure_logging(settings.log_level, settings.log_format)
    return settings, read_domain(file, settings.home)


def _instant(loaded: Domain, name: str, text: str | None) -> datetime:
    """In whole milliseconds, as slots are."""
    from outpost.domains.moments import as_instant, parse_moment

    instant = datetime.now(UTC)
    if text is not None:
        try:
            instant = as_instant(parse_moment(text), loaded.zone(loaded.spec.schedules.get(name)))
        except InvalidInput as error:
            raise InvalidInput(f"--now: {error}") from None
        if not 1970 < instant.year < 9000:
            raise InvalidInput(f'--now "{text}" must be in the years 1971 to 8999')
    return instant.replace(microsecond=instant.microsecond // 1000 * 1000)


def _summarize(result: dict[str, Any], messages: str) -> None:
    counts = ", ".join(f"{result[key]:,} {key}" for key in ("succeeded", "failed", "skipped"))
    _say(f"{result['schedule']}: {result['processed']:,} processed ({counts}), {messages}")
    for error in result["errors"]:
        _say(f"  {error['key']} failed: {error['cause']}")
    _more(result["failed"] - len(result["errors"]), "failures")
    for warning in result["warnings"]:
        _say(f"  warning: {warning}")


def _happening(event: dict[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, dict) and value.keys() == {"from", "to"}:
            old = "" if event["event"] == "created" else f"{show(value['from'])} -> "
            return old + show(value["to"])
        return json.dumps(value, ensure_ascii=False)

    changes = event["changes"] if isinstance(event["changes"], dict) else {}
    details = ", ".join(f"{name} {show(value)}" for name, value in changes.items())
    return f"{event['event']}: {details}" if details else str(event["event"])


def _more(count: int, noun: str) -> None:
    if count > 0:
        _say(f"  ... and {count:,} more {noun}")


def _say(text: str) -> None:
    indent = text[: len(text) - len(text.lstrip(" "))]
    click.echo(indent + terminal.line(text.lstrip(" ")))
