"""`outpost disable`, `enable`, `trigger`, `retry` and `cancel`"""

import math
from dataclasses import replace
from typing import Any

import click

from outpost.cli import options, terminal
from outpost.cli.access import declared, name_argument, opened
from outpost.cli.wording import print_entry
from outpost.model.entry import Entry
from outpost.model.instants import seconds
from outpost.operations import controls, fleet
from outpost.operations.doctor import how_to_serve
from outpost.operations.lookup import job_meant
from outpost.operations.startable import refuse_local
from outpost.store.store import Store

waiting = options.combined(
    click.option("--wait", is_flag=True, help="Wait for the end. Exits 1 on a failure."),
    click.option("--timeout", type=float, metavar="SECONDS", help="Wait at most so long."),
)


@click.command()
@name_argument
@options.as_json
@options.redis
def disable(name: str, as_json: bool, **flags: Any) -> None:
    """Skip the slots of NAME, at once and on every replica. Published jobs still run."""
    with opened(flags) as store:
        _print_switch(controls.disable(store, name), as_json)


@click.command()
@name_argument
@options.as_json
@options.redis
def enable(name: str, as_json: bool, **flags: Any) -> None:
    """Publish the slots of NAME again. Those that were skipped stay so: see backfill."""
    with opened(flags) as store:
        _print_switch(controls.enable(store, name), as_json)


@click.command()
@name_argument
@options.modules
@waiting
@options.as_json
@options.redis
def trigger(name: str, wait: bool, timeout: float | None, as_json: bool, **flags: Any) -> None:
    """Run the schedule NAME now. Its next slot is not affected.

    MODULES are needed only if it has functions or an RqCall, or no scheduler has seen it.
    """
    limit = patience(wait, timeout)
    refuse_local(name)
    with opened(flags) as store:
        started = controls.trigger(store, name, declared(store, name, flags))
        if started.resumed:
            terminal.note(f"It resumes the unfinished run {started.run_id}.")
        entry = _follow(store, started.entry, limit)
    if as_json:
        terminal.print_json(replace(started, entry=entry))
    if entry.status == "skipped" and not entry.started_at:
        raise click.ClickException(f'"{name}" has a job in flight, and skips overlapping ones')
    _conclude(entry, limit, as_json)


@click.command()
@click.argument("job")
@click.option("--fresh", is_flag=True, help="Discard the run's checkpoint first.")
@waiting
@options.as_json
@options.redis
def retry(
    job: str, fresh: bool, wait: bool, timeout: float | None, as_json: bool, **flags: Any
) -> None:
    """Queue the failed, partial or cancelled JOB again. A workflow continues where it stopped.

    JOB is a job id, a run id, or a schedule's name for its latest job.
    """
    limit = patience(wait, timeout)
    with opened(flags) as store:
        job = job_meant(store, job).job_id or job
        entry = _follow(store, controls.retry(store, job, fresh=fresh), limit)
    if as_json:
        terminal.print_json(entry)
    _conclude(entry, limit, as_json)


@click.command()
@click.argument("job")
@click.option("--wait", is_flag=True, help="Wait until a running job has stopped.")
@options.as_json
@options.redis
def cancel(job: str, wait: bool, as_json: bool, **flags: Any) -> None:
    """Cancel the queued or running JOB.

    JOB is a job id, a run id, or a schedule's name for its latest job.
    """
    with opened(flags) as store:
        job = job_meant(store, job).job_id or job
        entry = controls.cancel(store, job)
        if wait:
            with terminal.progress("Waiting for its worker"):
                entry = controls.wait_for(store, job, math.inf)
    if as_json:
        terminal.print_json(entry)
    elif entry.ended:
        click.echo(terminal.line(f"{job} ended as {entry.status}."))
    else:
        click.echo(terminal.line(f"{job} is running, and its worker has been told to stop it."))


def patience(wait: bool, timeout: float | None) -> float:
    """Seconds to wait. A timeout implies --wait."""
    return seconds(timeout, "--timeout") if timeout is not None else math.inf if wait else 0


def warn_of_idle_queues(store: Store) -> None:
    for queue in fleet.queues(store):
        if queue.depth and not queue.workers:
            advice = how_to_serve(queue.name)
            terminal.note(f'No worker is listening on the queue "{queue.name}". {advice}.')


def _follow(store: Store, entry: Entry, limit: float) -> Entry:
    if entry.status == "queued":
        warn_of_idle_queues(store)
    if not (limit and entry.job_id):
        return entry
    with terminal.progress(f"Waiting for {terminal.line(entry.job_id)}"):
        return controls.wait_for(store, entry.job_id, limit)


def _conclude(entry: Entry, limit: float, as_json: bool) -> None:
    if limit and not as_json:
        print_entry(entry)
    elif not as_json:
        click.echo(terminal.line(entry.job_id))
    if limit and not entry.ended:
        raise click.ClickException(
            f"the job is still {entry.status} after {limit:g} s, and goes on"
        )
    if limit and entry.status not in ("success", "skipped"):
        raise click.ClickException(f"the job ended as {entry.status}")


def _print_switch(switched: controls.Switched, as_json: bool) -> None:
    if as_json:
        terminal.print_json(switched)
    else:
        state = "enabled" if switched.enabled else "disabled"
        click.echo(f"{switched.name} {'is now' if switched.changed else 'was already'} {state}.")
