"""The routes under /api/v1."""

import asyncio
import time
from functools import partial

from outpost.model.entry import Entry
from outpost.model.errors import NotFound
from outpost.model.names import DEFAULT_DOMAIN, LOCAL_PREFIX, ONE_OFF, suggestion
from outpost.operations import controls, detail, fleet, history, lookup, runs
from outpost.operations.backfill import Backfill, backfill
from outpost.operations.overview import ScheduleSummary, Tally
from outpost.operations.queries import Page
from outpost.store import definitions
from outpost.web.endpoint import PREFIX, Endpoint, Started
from outpost.web.parameters import BackfillRange, LogFilter, Patience, RetryChoice, ScheduleFilter
from outpost.web.site import Site
from outpost.web.wording import segment

_STANDING_DOMAINS = (DEFAULT_DOMAIN, LOCAL_PREFIX.rstrip("."))


def list_schedules(site: Site, domain: str, query: ScheduleFilter) -> Page[ScheduleSummary]:
    """A domain's schedules, each with its state, next slot and last result."""
    page = site.overview.page(domain=domain, **dict(query))
    if not page.total:
        known = {*_STANDING_DOMAINS, *site.overview.tally().domains}
        known.update(each.domain for each in site.declared)
        if domain not in known:
            raise NotFound(f'there is no domain "{domain[:200]}"{suggestion(domain, known)}')
    return page


def show_schedule(site: Site, domain: str, name: str) -> detail.ScheduleDetail:
    """One schedule, with its policies and statistics."""
    return detail.show(site.store, _full_name(site, domain, name), domain=domain)


def read_log(site: Site, domain: str, name: str, query: LogFilter) -> Page[Entry]:
    """A schedule's history, latest slot first."""
    return history.log(site.store, _full_name(site, domain, name), domain=domain, **dict(query))


async def run_schedule(site: Site, domain: str, name: str, query: Patience) -> Started:
    """Run a schedule now, and wait for the result."""

    def trigger() -> controls.Triggered:
        full = _full_name(site, domain, name)
        return controls.trigger(site.store, full, site.declared, domain=domain)

    deadline, pause = time.monotonic() + query.wait, 0.005
    job = await site.pulse.run(trigger)
    entry = job.entry
    # Not in a thread, or enough slow jobs would leave none for the dashboard.
    while not (entry.ended or site.stop.is_set()) and time.monotonic() < deadline:
        await asyncio.sleep(pause := min(pause * 1.5, 0.2))
        entry = await site.pulse.run(partial(lookup.find_job, site.store, job.job_id))
    link = f"{PREFIX}/jobs/{segment(job.job_id)}"
    return Started(job.job_id, job.run_id, job.resumed, job.fresh_run, entry, link)


def enable_schedule(site: Site, domain: str, name: str) -> controls.Switched:
    """Publish a schedule's slots again, from the next one on."""
    return controls.enable(site.store, _full_name(site, domain, name), domain=domain)


def disable_schedule(site: Site, domain: str, name: str) -> controls.Switched:
    """Skip a schedule's slots until it is enabled."""
    return controls.disable(site.store, _full_name(site, domain, name), domain=domain)


def backfill_schedule(site: Site, domain: str, name: str, body: BackfillRange) -> Backfill:
    """Publish the past slots in a range that have not been done."""
    full = _full_name(site, domain, name)
    return backfill(site.store, full, declared=site.declared, domain=domain, **dict(body))


def list_all_schedules(site: Site, query: ScheduleFilter) -> Page[ScheduleSummary]:
    """The schedules of every domain."""
    return site.overview.page(**dict(query))


def count_schedules(site: Site) -> Tally:
    """How many schedules there are, by state, health and domain."""
    return site.overview.tally()


def list_one_off_jobs(site: Site, query: LogFilter) -> Page[Entry]:
    """The history that one-off jobs share."""
    return history.log(site.store, ONE_OFF, **dict(query))


def show_job(site: Site, id: str) -> Entry:
    """One job's entry."""
    return lookup.find_job(site.store, id)


def retry_job(site: Site, id: str, body: RetryChoice) -> Entry:
    """Queue a failed, partial or cancelled job again."""
    return controls.retry(site.store, id, fresh=body.fresh)


def cancel_job(site: Site, id: str) -> Entry:
    """Cancel a queued or running job."""
    return controls.cancel(site.store, id)


def show_run(site: Site, id: str) -> runs.RunDetail:
    """A workflow's run, task by task."""
    return runs.inspect(site.store, id)


def list_queues(site: Site) -> list[fleet.QueueInfo]:
    """The queues, with their depth and the age of their oldest job."""
    return fleet.queues(site.store)


def list_workers(site: Site) -> list[fleet.WorkerInfo]:
    """The live workers."""
    return fleet.workers(site.store)


def list_schedulers(site: Site) -> list[fleet.Replica]:
    """The live scheduler replicas."""
    return fleet.replicas(site.store)


def _full_name(site: Site, domain: str, name: str) -> str:
    """In a path, the domain that begins a schedule's name may be left out."""
    prefixed = f"{domain}.{name}"
    if name == ONE_OFF:
        return prefixed  # a history, but no schedule
    if domain == DEFAULT_DOMAIN:
        return name
    known = {held.name for held in definitions.read(site.store, [prefixed, name])}
    known.update(each.name for each in site.declared if each.name in (prefixed, name))
    if prefixed not in known and (name in known or name.startswith(f"{domain}.")):
        return name
    return prefixed


ENDPOINTS = [
    Endpoint("GET", "/{domain}/schedules", list_schedules),
    Endpoint("GET", "/{domain}/schedules/{name}", show_schedule),
    Endpoint("GET", "/{domain}/schedules/{name}/log", read_log),
    Endpoint("POST", "/{domain}/schedules/{name}/run", run_schedule),
    Endpoint("POST", "/{domain}/schedules/{name}/enable", enable_schedule),
    Endpoint("POST", "/{domain}/schedules/{name}/disable", disable_schedule),
    Endpoint("POST", "/{domain}/schedules/{name}/backfill", backfill_schedule),
    Endpoint("GET", "/schedules", list_all_schedules),
    Endpoint("GET", "/summary", count_schedules),
    Endpoint("GET", "/jobs", list_one_off_jobs),
    Endpoint("GET", "/jobs/{id}", show_job),
    Endpoint("POST", "/jobs/{id}/retry", retry_job),
    Endpoint("POST", "/jobs/{id}/cancel", cancel_job),
    Endpoint("GET", "/runs/{id}", show_run),
    Endpoint("GET", "/queues", list_queues),
    Endpoint("GET", "/workers", list_workers),
    Endpoint("GET", "/schedulers", list_schedulers),
]
