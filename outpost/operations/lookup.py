"""Finding one schedule or job, or saying why there is none."""

from contextlib import suppress

from outpost.model.entry import Entry
from outpost.model.errors import NotFound
from outpost.model.names import MAX_NAME, check_text, suggestion
from outpost.operations.outline import Outline
from outpost.operations.runs import inspect
from outpost.store import definitions, history, survey
from outpost.store.definitions import Held
from outpost.store.store import Store


def find_schedule(store: Store, name: str, domain: str | None = None) -> Held:
    for held in definitions.read(store, [check_text(name, "schedule name", MAX_NAME)]):
        if domain is not None and (actual := Outline(held, {}).domain) != domain:
            raise NotFound(f'schedule "{name}" is in the domain "{actual}", not "{domain}"')
        return held
    known = survey.nearby_names(store, name)
    hint = (
        suggestion(name, known)
        if known
        else f". Redis ({store.location}) knows no schedule yet: start a scheduler, or store one"
    )
    raise NotFound(f'there is no schedule "{name}"{hint}')


def find_job(store: Store, job_id: str) -> Entry:
    if entry := history.job(store, check_text(job_id, "job id")):
        return entry
    raise NotFound(f'there is no job "{job_id}", or it has expired. A history lists job ids')


def job_meant(store: Store, given: str) -> Entry:
    """The job with this id, else the last job of this run, else the latest job of this schedule."""
    # A plain function has no run, and its default run id is its job id less the prefix.
    for job_id in (check_text(given, "job id"), f"schedule:{given}"):
        if found := history.job(store, job_id):
            return found
    with suppress(NotFound):
        return find_job(store, inspect(store, given, max_result=0).job_id)
    if any(definitions.read(store, [given])):
        for entry in history.entries(store, given):
            if entry.job_id:
                return history.job(store, entry.job_id) or entry
        raise NotFound(f'schedule "{given}" has no job in its history')
    hint = suggestion(given, survey.nearby_names(store, given))
    raise NotFound(
        f'there is no job, run or schedule "{given}", or it has expired'
        + (hint or ". `outpost log NAME --ids` lists jobs")
    )
