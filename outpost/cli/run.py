"""`outpost run`"""

import json
from typing import Any

import click

from outpost.cli import options, signals, startup
from outpost.model.schedule import DEFAULT_TIMEOUT
from outpost.model.values import parse
from outpost.operations.in_place import check_run, run_handler


@click.command()
@click.argument("handler")
@options.modules
@click.option("--run-id", help="Call again with the same one to resume. Default: a new one.")
@click.option("--input", "text", metavar="JSON", default="null", help="The run's input.")
@click.option("--fresh", is_flag=True, help="Discard the run's checkpoint first.")
@click.option("--timeout", type=float, metavar="SECONDS", default=DEFAULT_TIMEOUT, help="(3600)")
@options.as_json
@options.redis
@options.logs
def run(
    handler: str,
    run_id: str | None,
    text: str,
    fresh: bool,
    timeout: float,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run HANDLER from MODULES in this process, with no queue. Exits 1 if it fails."""
    signals.interrupt_on_sigterm()
    value = parse(text, "--input")
    settings, loaded = startup.prepare(flags)
    startup.require_handlers(settings, loaded)
    offer = check_run(
        settings, loaded.registry, handler, run_id=run_id, input=value, timeout=timeout
    )
    with startup.connected(settings) as store:
        entry = run_handler(store, loaded.registry, offer, fresh=fresh)

    if as_json:
        fields = ("status", "reason", "result", "error")
        shown = {"jobId": entry.job_id, "runId": entry.run_id}
        shown |= {name: getattr(entry, name) for name in fields}
        click.echo(json.dumps(shown | {"resultOmitted": entry.result_omitted}))
    elif entry.result is not None:
        click.echo(json.dumps(entry.result, indent=2, ensure_ascii=False))
    if entry.status not in ("success", "skipped"):
        cause = entry.error or entry.reason or "some records failed"
        raise click.ClickException(f'run "{entry.run_id}" ended as {entry.status}: {cause}')
    if entry.status == "skipped" and not as_json:
        click.echo(f"Skipped: {entry.reason}", err=True)
