"""What `outpost local` prints for people."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from outpost.cli.terminal import Column, block, heading, line, painted, print_fields, print_table
from outpost.cli.wording import print_entries, span, stamp
from outpost.local.blueprints import Blueprint
from outpost.local.installer import Installation
from outpost.local.outputs import RUNS_KEPT
from outpost.local.results import JobStatus, RunResult


def print_jobs(statuses: Sequence[JobStatus]) -> None:
    if not statuses:
        click.echo("There are no local jobs. `outpost local create` adds one.")
        return
    columns = [
        Column("ID", spare=2),
        Column("NAME"),
        Column("KIND", spare=3),
        Column("SCHEDULE", elastic=True, spare=1),
        Column("STATE", paint=painted),
        Column("NEXT RUN"),
        Column("LAST", paint=painted),
    ]
    print_table(columns, map(_row, statuses))


def print_job(status: JobStatus) -> None:
    job = status.job
    timeouts = [f"script {span(job.script_timeout)}"] * bool(job.script)
    timeouts += [f"Codex {span(job.codex_timeout)}"] * bool(job.prompt)
    print_fields(
        {
            "Id": job.id,
            "Name": job.name,
            "Schedule": f"{job.schedule}: {job.trigger.describe()}",
            "State": status.state,
            "Claim": status.claim and status.claim.describe(),
            "Next run": stamp(status.next_run, job.trigger.zone),
            "Runs left": job.repeat and f"{status.runs_left} of {job.repeat}",
            "Script": job.script,
            "Directory": job.cwd,
            "Blueprint": job.blueprint,
            "Model": job.model,
            "Effort": job.effort,
            "User config": job.inherit_user_config and "inherited",
            "Timeout": ", ".join(timeouts),
            "Not deleted": ", ".join(map(str, status.pending_output_deletes)),
        }
    )
    if job.prompt:
        heading("Prompt")
        click.echo(block(job.prompt))
    if status.history:
        click.echo()
        print_entries(status.history[:RUNS_KEPT], job.trigger.zone)


def print_result(result: RunResult) -> None:
    status = "would run" if result.status == "due" else result.status
    slot = (result.slot or datetime.now(UTC)).astimezone()
    text = f"{stamp(slot, slot.tzinfo or UTC)}  {result.name}: {status}"
    text += f" ({result.reason})" if result.reason else ""
    click.echo(line(text + (f"  {result.output}" if result.output else "")))


def print_blueprints(blueprints: Iterable[Blueprint]) -> None:
    columns = [Column("SLOT"), Column("MEANING"), Column("DEFAULT")]
    for blueprint in blueprints:
        heading(f"{blueprint.name}: {blueprint.description}")
        rows = [(s.name, s.description, s.default or "(required)") for s in blueprint.slots]
        print_table(columns, rows)


def print_installation(done: Installation, executes: bool) -> None:
    if done.action == "remove" and not done.written:
        lines = [f"This would remove the tick from {done.target}. Add --write to do it."]
    elif done.action == "remove":
        lines = [
            f"Removed the tick from {done.target}." if done.changed else "No tick is installed."
        ]
    else:
        verb = (
            "Installed in" if done.changed else "Already in" if done.written else "This would go in"
        )
        lines = [f"{verb} {done.target}:", "", done.content or ""]
        if not executes:
            lines.append("This tick is a dry run, and starts no job: add --execute.")
        if not done.written:
            lines.append("Nothing was changed: add --write to install it.")
    if done.backup:
        lines.append(f"The previous crontab is saved as {done.backup}.")
    click.echo(block("\n".join(lines), indent=""))


def _row(status: JobStatus) -> tuple[str, ...]:
    job, last = status.job, status.history[0].status if status.history else ""
    upcoming = stamp(status.next_run, job.trigger.zone)
    return job.id, job.name, job.kind, job.schedule, status.state, upcoming, last
