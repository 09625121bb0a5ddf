"""`outpost local`: scripts and Codex prompts on this machine."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from outpost.cli.options import as_json
from outpost.model.errors import InvalidInput

if TYPE_CHECKING:
    from outpost.local import LocalJobs, RunResult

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
        from outpost.local import LocalJobs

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
    _print(job.to_json() if as_json else job.id)


@local.command("list")
@_in_store
def list_jobs(jobs: LocalJobs, as_json: bool) -> None:
    """List the jobs, with their next run and last outcome."""
    from outpost.local.views import job_table

    statuses = jobs.list(on_unreadable=lambda error: _print(f"Warning: {error}", err=True))
    _print([status.to_json() for status in statuses] if as_json else job_table(statuses))


@local.command()
@_job
@_in_store
def show(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Show a job, its claim and its recent runs."""
    from outpost.local.views import job_details

    status = jobs.show(job)
    _print(status.to_json() if as_json else job_details(status))


@local.command()
@_job
@_in_store
def output(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Print the output.md of the job's latest run."""
    text = jobs.output(job)
    if as_json or sys.stdout.isatty():
        _print({"job": job, "output": text} if as_json else text.replace("\r\n", "\n").rstrip("\n"))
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
    _interrupt_on_sigterm()
    on_result = None if as_json else _print_result
    result = jobs.tick(on_start=_silence_the_engine, on_result=on_result, **options)
    if as_json:
        _print(result.to_json())
    else:
        for path in result.pending_output_deletes:
            _print(f"Warning: {path} could not be deleted, and will be tried again", err=True)
        # Under cron, a tick with nothing to do leaves no line in the log.
        if not result.results and (sys.stdout.isatty() or not result.executed):
            _print("Nothing is due.")
        elif not result.executed:
            _print("This was a dry run: add --execute to run jobs.")
    sys.exit(int(result.failed))


@local.command()
@_job
@_execute
@_allow_codex
@_in_store
def run(jobs: LocalJobs, as_json: bool, job: str, execute: bool, allow_codex: bool) -> None:
    """Run a job now, leaving its schedule as it is. Exits with 1 if it failed."""
    _interrupt_on_sigterm()
    _silence_the_engine()
    result = jobs.run(job, execute=execute, allow_codex=allow_codex)
    if as_json:
        _print(result.to_json() | {"dryRun": not execute})
    else:
        _print_result(result)
        if not execute:
            _print("This was a dry run: add --execute to run the job.")
    sys.exit(int(result.failed))


@local.command()
@_job
@click.option("--delete-outputs", is_flag=True, help="Delete the job's output folders too.")
@_in_store
def remove(jobs: LocalJobs, as_json: bool, job: str, delete_outputs: bool) -> None:
    """Remove a job and its history."""
    name = jobs.remove(job, delete_outputs=delete_outputs)
    _print({"name": name, "removed": True} if as_json else f"Removed {name}.")


@local.command()
@_job
@_in_store
def release(jobs: LocalJobs, as_json: bool, job: str) -> None:
    """Clear a claim whose owner is gone or cannot be verified."""
    claim = jobs.release(job)
    if as_json:
        _print({"job": job, "released": claim is not None, "claim": claim and claim.to_json()})
    elif claim:
        _print(f"Released {job}. Its run is recorded as failed.")
    else:
        _print(f"{job} has no claim.")


@local.command()
@_in_store
def blueprints(jobs: LocalJobs, as_json: bool) -> None:
    """List the ready-made jobs and their slots."""
    from outpost.local.views import blueprint_list

    found = jobs.blueprints()
    _print([each.to_json() for each in found] if as_json else blueprint_list(found))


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
    from outpost.local.views import installation_report

    done = jobs.install_tick(**options)
    _print(done.to_json() if as_json else installation_report(done, options["execute"]))


def _silence_the_engine(*_: object) -> None:
    """Each job gets one line on stdout, which the engine's log would repeat."""
    from outpost.model.logs import configure_logging

    configure_logging("critical")


def _interrupt_on_sigterm() -> None:
    # As on Ctrl+C, the job's processes are then ended and its claim is given up. The function of
    # this name in `startup` comes with the whole engine, which an idle tick does not load.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _print_result(result: RunResult) -> None:
    from outpost.local.views import result_line

    _print(result_line(result))


def _print(value: object, err: bool = False) -> None:
    from outpost.local.views import printable

    click.echo(printable(value) if isinstance(value, str) else json.dumps(value, indent=2), err=err)
