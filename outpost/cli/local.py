"""`outpost local`: scripts and Codex prompts on this machine."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from outpost.cli import local_views as views
from outpost.cli import signals
from outpost.cli.options import as_json
from outpost.cli.terminal import block, line, note, print_json
from outpost.local import LocalJobs
from outpost.model.errors import InvalidInput

Command = Callable[..., None]

_job = click.argument("job", metavar="ID_OR_NAME")
_execute = click.option("--execute", is_flag=True, help="Really run jobs; else it is a dry run.")
_allow_codex = click.option("--allow-codex", is_flag=True, help="Let jobs start Codex.")


@click.group()
def local() -> None:
    """Schedule scripts and Codex prompts on this machine, with no daemon."""


def _in_store(command: Command) -> Command:
    """Add --store-dir and --json, and hand the command its `LocalJobs`."""

    @click.option(
        "--store-dir",
        type=click.Path(file_okay=False),
        help="The store directory.  [default: $OUTPOST_HOME, or ~/.outpost]",
    )
    @as_json
    @wraps(command)
    def opened(store_dir: str | None, **options: Any) -> None:
        command(LocalJobs(store_dir), **options)

    return opened


@local.command()
@click.option("--schedule", help='"30m", "every 2h", an ISO timestamp, or cron text.')
@click.option("--name", help="A name to use in place of the id.")
@click.option("--prompt", help="What Codex should do.")
@click.option("--script", help="A file in the store's scripts/, named relative to it.")
@click.option("--cwd", help="The absolute directory to run in.")
@click.option("--model", help="Codex's model.")
@click.option("--effort", help="Codex's reasoning effort, such as low or high.")
@click.option("--inherit-user-config", is_flag=True, help="Let Codex read your config.toml.")
@click.option("--timeout", help='For each step: "90", "5m".  [default: script 60, Codex 600]')
@click.option("--repeat", type=int, metavar="N", help="End the job after N scheduled runs.")
@click.option("--time-zone", help="A tz database name.  [default: the host's]")
@click.option("--blueprint", help="A ready-made job: see `outpost local blueprints`.")
@click.option("--slot", multiple=True, metavar="K=V", help="A value for the blueprint. Repeatable.")
@_in_store
def create(jobs: LocalJobs, as_json: bool, slot: tuple[str, ...], **fields: Any) -> None:
    """Store a job, and print its id."""
    slots = {name.strip(): text for name, _, text in (each.partition("=") for each in slot)}
    if len(slots) < len(slot) or not all("=" in each for each in slot):
        raise InvalidInput("write each --slot once, as NAME=VALUE, such as --slot time=08:30")
    job = jobs.create(slots=slots, **fields)
    if as_json:
        print_json(job.to_json())
    else:
        click.echo(job.id)
        if sys.stderr.isatty():
            note(job.trigger.describe())


@local.command("list")
@_in_store
def list_jobs(jobs: LocalJobs, as_json: bool) -> None:
    """List the jobs, with their next run and last outcome."""
    statuses = jobs.list(on_unreadable=lambda error: note(f"Warning: {error}"))
    if as_json:
        print_json([status.to_json() for status in statuses])
    else:
        views.print_jobs(statuses)


@local.command()
@_job
@_in_store
def show(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Show a job, its claim and its recent runs."""
    status = jobs.show(job)
    if as_json:
        print_json(status.to_json())
    else:
        views.print_job(status)


@local.command()
@_job
@_in_store
def output(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Print the output.md of the job's latest run."""
    text = jobs.output(job)
    if as_json:
        print_json({"job": job, "output": text})
    elif sys.stdout.isatty():
        click.echo(block(text, indent=""))
    else:
        click.echo(text.encode(), nl=False)


@local.command()
@click.option("--now", metavar="TIMESTAMP", help="Take the jobs that are due at this time.")
@click.option("--limit", type=int, metavar="N", help="Start at most N jobs.")
@_execute
@_allow_codex
@_in_store
def tick(jobs: LocalJobs, as_json: bool, **options: Any) -> None:
    """Run each job that is due. Exits with 1 if one failed."""
    signals.interrupt_on_sigterm()
    on_result = None if as_json else views.print_result
    result = jobs.tick(on_start=_silence_the_engine, on_result=on_result, **options)
    if as_json:
        print_json(result.to_json())
    else:
        for path in result.pending_output_deletes:
            note(f"Warning: {path} could not be deleted, and will be tried again")
        # Under cron, a tick with nothing to do leaves no line in the log.
        if not result.results and (sys.stdout.isatty() or not result.executed):
            click.echo("Nothing is due.")
        elif not result.executed:
            click.echo("This was a dry run: add --execute to run jobs.")
    sys.exit(int(result.failed))


@local.command()
@_job
@_execute
@_allow_codex
@_in_store
def run(jobs: LocalJobs, as_json: bool, job: str, execute: bool, allow_codex: bool) -> None:
    """Run a job now, leaving its schedule as it is. Exits with 1 if it failed."""
    signals.interrupt_on_sigterm()
    _silence_the_engine()
    result = jobs.run(job, execute=execute, allow_codex=allow_codex)
    if as_json:
        print_json(result.to_json() | {"dryRun": not execute})
    else:
        views.print_result(result)
        if not execute:
            click.echo("This was a dry run: add --execute to run the job.")
    sys.exit(int(result.failed))


@local.command()
@_job
@click.option("--delete-outputs", is_flag=True, help="Delete the job's output folders too.")
@_in_store
def remove(jobs: LocalJobs, as_json: bool, job: str, delete_outputs: bool) -> None:
    """Remove a job and its history."""
    name = jobs.remove(job, delete_outputs=delete_outputs)
    if as_json:
        print_json({"name": name, "removed": True})
    else:
        click.echo(line(f"Removed {name}."))


@local.command()
@_job
@_in_store
def release(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Clear a claim whose owner is gone or cannot be verified."""
    claim = jobs.release(job)
    if as_json:
        print_json({"job": job, "released": claim is not None, "claim": claim and claim.to_json()})
    elif claim:
        click.echo(line(f"Released {job}. Its run is recorded as failed."))
    else:
        click.echo(line(f"{job} has no claim."))


@local.command()
@_in_store
def blueprints(jobs: LocalJobs, as_json: bool) -> None:
    """List the ready-made jobs and their slots."""
    found = jobs.blueprints()
    if as_json:
        print_json([each.to_json() for each in found])
    else:
        views.print_blueprints(found)


@local.command("install-tick")
@click.option(
    "--interval-min", type=int, default=5, show_default=True, help="Minutes between ticks."
)
@click.option("--execute", is_flag=True, help="Install a tick that runs jobs, not a dry one.")
@_allow_codex
@click.option("--write", is_flag=True, help="Really make the change; else it is only shown.")
@click.option("--remove", is_flag=True, help="Remove the tick.")
@_in_store
def install_tick(jobs: LocalJobs, as_json: bool, **options: Any) -> None:
    """Have cron, or launchd on macOS, start the tick."""
    done = jobs.install_tick(**options)
    if as_json:
        print_json(done.to_json())
    else:
        views.print_installation(done, options["execute"])


def _silence_the_engine(*_: object) -> None:
    """Each job gets one line on stdout, which the engine's log would repeat."""
    from outpost.model.logs import configure_logging

    configure_logging("critical")
