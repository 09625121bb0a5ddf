"""The dashboard's pages. They only read: their buttons call the API."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from outpost.model.entry import Entry
from outpost.model.errors import InvalidInput, NotFound
from outpost.model.instants import from_ms
from outpost.model.names import ONE_OFF
from outpost.operations import detail, fleet, history, lookup, runs
from outpost.store import definitions
from outpost.store.history import count_in_flight
from outpost.web import chart, graph, timeline
from outpost.web.access import identify
from outpost.web.attention import fleet_concerns, schedule_concern
from outpost.web.parameters import Nothing, read_path, read_query
from outpost.web.rendering import render
from outpost.web.site import Site

ROWS = 25
_CONCERNS = 5
MOST_IN_FLIGHT = 2000

Values = dict[str, Any]


class View(Nothing):
    """What a page's address may say. A link in a chat or a mail often gains other parameters."""

    search: str = ""
    state: str = ""
    health: str = ""
    domain: str = ""
    status: str = ""
    offset: int = Field(default=0, ge=0, le=10**9)


def routes(site: Site) -> list[Route]:
    pages: list[tuple[str, str, Callable[..., Values]]] = [
        ("/", "overview", _overview),
        ("/schedules/{name}", "schedule", _schedule),
        ("/jobs", "one_off", _one_off),
        ("/jobs/{id}", "run", _job),
        ("/runs/{id}", "run", _run),
    ]
    return [Route(path, partial(_respond, site, template, read)) for path, template, read in pages]


async def _respond(
    site: Site, template: str, read: Callable[..., Values], request: Request
) -> Response:
    caller = identify(request, site.tokens)
    view = read_query(request, View, lenient=True)

    def work() -> Response:
        now = from_ms(site.store.time())
        values = read(site, view, now, **read_path(request))
        here = {"now": now, "path": request.scope["path"], "view": dict(view), "rows": ROWS}
        return render(template, here | values, caller)

    return await site.pulse.run(work)


def _overview(site: Site, view: View, now: datetime) -> Values:
    store, reading, domain = site.store, site.overview.read(), view.domain or None
    tally = reading.tally()
    listed = reading.page(
        domain=domain,
        search=view.search,
        state=view.state,
        health=view.health,
        troubled_first=True,
        offset=view.offset,
        limit=ROWS,
    )
    troubled = tally.total - tally.health["ok"]
    worst = listed.items
    if troubled and view != View():
        worst = reading.page(troubled_first=True, limit=_CONCERNS, recent=0).items
    replicas, queues = fleet.replicas(store), fleet.queues(store)
    general = [*fleet_concerns(tally, len(replicas), queues)]
    concerns = general[:_CONCERNS] + [
        schedule_concern(store, each, len(replicas))
        for each in worst[:_CONCERNS]
        if each.health != "ok"
    ]
    lanes = {}
    for held in definitions.read(store, [e.name for e in listed.items if e.state == "active"]):
        with suppress(InvalidInput):
            lanes[held.name] = timeline.lane(held.load().schedule.slots, now)
    return {
        "tally": tally,
        "counts": reading.tally(domain) if domain else tally,
        "page": listed,
        "lanes": lanes,
        "load": site.timeline.load(reading, tally),
        "concerns": concerns,
        "problems": troubled + len(general),
        "replicas": replicas,
        "workers": fleet.workers(store),
        "queues": queues,
    }


def _schedule(site: Site, view: View, now: datetime, name: str) -> Values:
    schedule = detail.show(site.store, name)
    concern = None
    if schedule.health != "ok":
        concern = schedule_concern(site.store, schedule, len(fleet.replicas(site.store)))
    return {"schedule": schedule, "concern": concern, **_history(site, view, name)}


def _one_off(site: Site, view: View, now: datetime) -> Values:
    found: Entry | None = None
    with suppress(NotFound, InvalidInput):
        found = lookup.find_job(site.store, view.search.strip())
    statistics = detail.statistics(site.store, ONE_OFF)
    return {"statistics": statistics, "found": found, **_history(site, view, ONE_OFF)}


def _history(site: Site, view: View, name: str) -> Values:
    # One reading serves the table and the chart.
    page = history.log(
        site.store,
        name,
        status=view.status,
        offset=view.offset,
        limit=2 * chart.BARS,
        in_flight_limit=MOST_IN_FLIGHT,
    )
    return {
        "page": page,
        "entries": page.items[:ROWS],
        "chart": chart.chart(page.items),
        "unlisted": max(count_in_flight(site.store, name) - MOST_IN_FLIGHT, 0),
    }


def _job(site: Site, view: View, now: datetime, id: str) -> Values:
    job, run = lookup.find_job(site.store, id), None
    with suppress(NotFound):
        run = runs.inspect(site.store, job.run_id) if job.run_id else None
    return _job_and_run(site, job, run)


def _run(site: Site, view: View, now: datetime, id: str) -> Values:
    run = runs.inspect(site.store, id)
    return _job_and_run(site, run.job, run)


def _job_and_run(site: Site, job: Entry | None, run: runs.RunDetail | None) -> Values:
    zone = "UTC"
    with suppress(NotFound):
        zone = str(history.zone_of(site.store, job.schedule)) if job else zone
    return {"job": job, "run": run, "zone": zone, "graph": run and graph.graph(run.tasks)}
