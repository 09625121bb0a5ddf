"""Finding, adding and removing the jobs of one open store."""

from collections.abc import Callable
from typing import TypeVar

from outpost.local.job import LocalJob
from outpost.local.stored import StoredJob
from outpost.model.errors import InvalidInput, NotFound, RedisOutage, Refused
from outpost.model.instants import to_ms
from outpost.model.names import LOCAL_PREFIX, suggestion
from outpost.store import definitions, ended_jobs, history
from outpost.store.store import Store
from outpost.triggers import Once

_T = TypeVar("_T")


class Unreadable(Refused):
    """A stored definition that this release cannot make a job of."""

    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(f"{cause}. Remove it with `outpost local remove {name}`")
        self.name = name


def despite_a_restart(action: Callable[[], _T]) -> _T:
    """If the embedded Redis dies, the store starts it again before it raises."""
    try:
        return action()
    except RedisOutage:
        return action()


def read_jobs(
    store: Store, names: list[str] | None = None
) -> tuple[list[StoredJob], list[Unreadable]]:
    """The jobs of those names, or all of them, in the order of their names."""
    if names is None:
        wanted = definitions.names(store, LOCAL_PREFIX)
    else:
        wanted = [LOCAL_PREFIX + name for name in names]
    jobs, unreadable = [], []
    for held in definitions.read(store, wanted):
        try:
            jobs.append(StoredJob.load(held))
        except InvalidInput as error:
            unreadable.append(Unreadable(held.name.removeprefix(LOCAL_PREFIX), error))
    return jobs, unreadable


def find_job(store: Store, reference: str) -> StoredJob:
    """By name, by id, or by the name that the rest of outpost shows."""
    text = str(reference).strip().encode(errors="replace").decode()
    for name in dict.fromkeys((text, text.removeprefix(LOCAL_PREFIX))):
        jobs, unreadable = read_jobs(store, [name])
        if unreadable:
            raise unreadable[0]
        if jobs:
            return jobs[0]
    jobs, _ = read_jobs(store)
    for stored in jobs:
        if stored.job.id == text:
            return stored
    known = [each for stored in jobs for each in (stored.job.name, stored.job.id)]
    raise no_such_job(text, known)


def no_such_job(reference: str, known: list[str]) -> NotFound:
    hint = suggestion(reference, known) or ". `outpost local list` shows them all"
    return NotFound(f'no local job has the name or id "{reference:.140}"{hint}')


def add_job(store: Store, job: LocalJob) -> None:
    """The caller holds the directory's lock, so the name cannot be taken meanwhile."""
    try:
        taken = find_job(store, job.name) if job.name != job.id else None
    except NotFound:
        taken = None
    if taken and taken.job.name != job.name:
        raise Refused(
            f'the name "{job.name}" is taken: it refers to the job "{taken.job.name}". '
            "Choose another"
        )
    if taken:
        raise Refused(
            f'the name "{job.name}" is taken by job {taken.job.id}: choose another, '
            f"or first run `outpost local remove {job.name}`"
        )
    # A timestamp in the past is due at once.
    since = min(job.created_at, job.trigger.at) if isinstance(job.trigger, Once) else job.created_at
    definitions.put(store, [StoredJob(job).to_schedule()], since=max(to_ms(since), 1))


def remove_job(store: Store, name: str) -> None:
    """The caller holds the directory's lock, and has seen that the job is not claimed."""
    # A new job of this name may have one of the same slots, and must not find its id taken.
    ended = history.ended(store, LOCAL_PREFIX + name)
    ended_jobs.discard(store, [entry.job_id for entry in ended if entry.job_id])
    definitions.remove(store, [LOCAL_PREFIX + name])
