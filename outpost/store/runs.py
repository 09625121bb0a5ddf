"""Checkpoints: one hash a run, with a field for each task and each step."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from outpost.model.errors import IncompatibleCheckpoint
from outpost.store import keys
from outpost.store.leases import Claim, Standing, new_token
from outpost.store.store import Argument, Store

TASK = "task:"
STEP = "step:"
RESET = "reset"  # the field that `Opened.reset` reports


class Identity(NamedTuple):
    workflow: str
    version: str
    input_digest: str


class Opened(NamedTuple):
    """`status` is the run's as it was found, or "new", or why it was not opened: "lost", "busy"."""

    status: str
    now: int = 0
    by_same_job: bool = False  # this job had the run last, in an earlier delivery
    keys_per_step: bool = True  # false for a run that 0.1.0 began
    reset: bool = False  # its unfinished tasks are an earlier attempt's, and must be deleted
    other_job: str = ""


class SavedTask(NamedTuple):
    """`status` is finished, skipped, failed, or waiting (for the retry at `retry_at`)."""

    status: str
    attempts: int = 0
    started: int = 0
    finished: int = 0
    retry_at: int = 0
    reason: str = ""
    traceback: str = ""
    result: str = "null"  # JSON; it follows the other fields on a line of its own

    def pack(self) -> str:
        if self.status == "finished":
            head = f'["finished",{self.attempts},{self.started},{self.finished}]'
            return f"{head}\n{self.result}"
        return f"{json.dumps(self[:-1], separators=(',', ':'))}\n{self.result}"

    @classmethod
    def unpack(cls, packed: str) -> "SavedTask":
        head, _, result = packed.partition("\n")
        return cls(*json.loads(head))._replace(result=result)


def step_field(task: str, step: str) -> str:
    return f"{STEP}{task}\n{step}"


def split_step_field(field: str) -> tuple[str, str]:
    task, _, step = field.removeprefix(STEP).partition("\n")
    return task, step


def open_run(store: Store, claim: Claim, identity: Identity, graph: str, token: str = "") -> Opened:
    """Take the run for this lease. An incompatible one is left exactly as it is.

    After an outage, repeat the call with the same `token`.
    """
    arguments = (claim.lease, claim.job_id, claim.run_id, *identity, graph, claim.input)
    token = token or new_token()
    answer, *rest = store.run("open_run", *arguments, token, "")
    while answer == b"graph":
        saved_graph, last_owner = rest
        gone = json.loads(saved_graph).keys() - json.loads(graph).keys()
        _refuse_orphans(store, claim, gone, 'after a renaming, keep the old key, as in key="{}"')
        answer, *rest = store.run("open_run", *arguments, token, last_owner)
    if answer == b"other":
        raise _incompatible(claim, _differences(Identity(*(e.decode() for e in rest)), identity))
    if answer == b"found":
        now, status, by_same_job, keys_per_step, reset = rest
        return Opened(status.decode(), now, bool(by_same_job), bool(keys_per_step), bool(reset))
    if answer == b"busy":
        return Opened("busy", other_job=rest[0].decode())
    return Opened(answer.decode(), *rest)


def refuse_if_begun_as_workflow(store: Store, claim: Claim) -> None:
    """A plain function that has taken a workflow's name would repeat what the run has saved."""
    fields = store.call("HMGET", keys.RUN + claim.run_id, "workflow", "status", "job", "graph")
    workflow, status, last_job, graph = ((each or b"").decode() for each in fields)
    if workflow == claim.handler and (status != "finished" or last_job == claim.job_id):
        remedy = 'instead, make the handler a Workflow again, with its task "{}"'
        _refuse_orphans(store, claim, set(json.loads(graph)), remedy)


def read_fields(store: Store, run_id: str) -> Iterator[tuple[str, str]]:
    """In pages, since a run may hold 64 MiB. A field may come twice."""
    cursor = b"0"
    while True:
        cursor, flat = store.call("HSCAN", keys.RUN + run_id, cursor, "COUNT", 20)
        yield from zip(map(bytes.decode, flat[::2]), map(bytes.decode, flat[1::2]), strict=True)
        if cursor == b"0":
            return


def save(
    store: Store,
    claim: Claim,
    fields: Sequence[Argument],
    delete: Sequence[str] = (),
    progress: bool = False,
) -> Standing:
    """`fields` alternates names and values. Nothing is written unless the lease owns the run.

    `progress` tells that they hold a new result, which ends the job's streak of crashes.
    """
    forgive = "1" if progress and claim.losses else ""
    head = (claim.lease, claim.job_id, claim.run_id, forgive, len(delete))
    return Standing(store.run("checkpoint", *head, *delete, *fields))


def discard(store: Store, run_id: str) -> bool:
    """Delete a checkpoint. False if a job is running it."""
    return bool(store.run("discard_run", run_id))


def status_of(store: Store, run_id: str) -> str | None:
    """running, finished, failed, or unfinished if no job is running it; None if there is no run."""
    status, owner = store.call("HMGET", keys.RUN + run_id, "status", "owner")
    if status == b"running" and not store.call("ZSCORE", keys.LEASES, owner):
        return "unfinished"
    return status.decode() if status else None


def _refuse_orphans(store: Store, claim: Claim, gone: set[str], remedy: str) -> None:
    """Work saved under a task that has left the graph would be done again under its new name.

    `remedy` has a `{}` for the key of one such task.
    """
    finished, begun = set(), set()
    for name, value in read_fields(store, claim.run_id) if gone else ():
        if name.startswith(STEP):
            begun.add(split_step_field(name)[0])
        elif name.startswith(TASK) and SavedTask.unpack(value).status == "finished":
            finished.add(name.removeprefix(TASK))
    kinds = {"finished tasks": gone & finished, "tasks with saved steps": gone & begun - finished}
    named = [
        f"its {kind} " + ", ".join(f'"{task}"' for task in sorted(tasks))
        for kind, tasks in kinds.items()
        if tasks
    ]
    if named:
        hint = ". To resume it " + remedy.format(min(gone & (finished | begun)))
        raise _incompatible(claim, f"{' and '.join(named)} are no longer in the workflow", hint)


def _differences(held: Identity, given: Identity) -> str:
    found = [
        f'its {what} is "{was}", not "{now}"'
        for what, was, now in zip(("workflow", "version"), held, given, strict=False)
        if was != now
    ]
    if held.input_digest != given.input_digest:
        found.append("it was started with a different input")
    return " and ".join(found)


def _incompatible(claim: Claim, difference: str, other_remedy: str = "") -> IncompatibleCheckpoint:
    return IncompatibleCheckpoint(
        f'run "{claim.run_id}" cannot be continued: {difference}. '
        f"Use another run id, or discard the checkpoint with --fresh{other_remedy}"
    )
