"""`outpost inspect`"""

from contextlib import suppress
from typing import Any

import click

from outpost.cli import options, terminal
from outpost.cli.access import opened
from outpost.cli.terminal import Column, painted
from outpost.cli.wording import counted, print_entry, span, stamp, value_text
from outpost.model.entry import Entry
from outpost.model.errors import NotFound
from outpost.model.values import MAX_RESULT
from outpost.operations import runs
from outpost.operations.lookup import job_meant
from outpost.operations.runs import RunDetail, TaskDetail
from outpost.store.store import Store

_COLUMNS = [
    Column("TASK"),
    Column("AFTER", elastic=True, spare=1),
    Column("STATUS", paint=painted),
    Column("TRIES", spare=2, right=True),
    Column("TOOK", right=True),
    Column("DETAIL", elastic=True),
]


@click.command()
@click.argument("job")
@options.as_json
@options.redis
def inspect(job: str, as_json: bool, **flags: Any) -> None:
    """Show JOB, task by task if it runs a workflow.

    JOB is a job id, a run id, or a schedule's name for its latest job.
    """
    with opened(flags) as store:
        found = _find(store, job, MAX_RESULT if as_json else runs.MAX_RESULT_SHOWN)
    if as_json:
        terminal.print_json(found)
    elif isinstance(found, Entry):
        print_entry(found)
    else:
        _print_run(found)


def _find(store: Store, given: str, max_result: int) -> RunDetail | Entry:
    with suppress(NotFound):
        return runs.inspect(store, given, max_result=max_result)
    entry = job_meant(store, given)
    with suppress(NotFound):
        run = runs.inspect(store, entry.run_id or given, max_result=max_result)
        if run.job_id == entry.job_id:
            return run
    return entry


def _print_run(run: RunDetail) -> None:
    terminal.print_fields(
        {
            "Run": run.run_id,
            "Status": run.status,
            "Workflow": f"{run.workflow}, version {run.version}",
            "Input": value_text(run.input),
            "Created": stamp(run.created_at),
            "Updated": stamp(run.updated_at),
            "Last job": f"{run.job_id} ({run.job.status if run.job else 'expired'})",
            "Reason": run.job and run.job.reason,
            "Error": run.job and run.job.error,
        }
    )
    click.echo()
    terminal.print_table(_COLUMNS, map(_row, run.tasks))
    for task in run.tasks:
        if task.traceback:
            terminal.heading(f"Traceback of {task.key}")
            click.echo(terminal.block(task.traceback))


def _row(task: TaskDetail) -> tuple[str, ...]:
    parts = [
        task.error or task.reason or value_text(task.result),
        "a long result: see --json" * task.result_omitted,
        f"next try {stamp(task.retry_at)}" if task.retry_at else "",
        f"{counted(len(task.steps), 'step')} saved" if task.steps else "",
    ]
    detail = "; ".join(filter(None, parts))
    tries = str(task.attempts or "")
    return task.key, ", ".join(task.after), task.status, tries, span(task.duration), detail
