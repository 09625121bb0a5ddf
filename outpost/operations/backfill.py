"""Publishing past slots under their own ids."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from outpost.model.entry import Entry
from outpost.model.errors import InvalidInput
from outpost.model.instants import from_ms, iso, to_ms
from outpost.model.names import slot_job_id
from outpost.model.schedule import Schedule
from outpost.operations.detail import next_slots
from outpost.operations.queries import Moment, read_moment
from outpost.operations.startable import Startable, startable
from outpost.store import history, survey
from outpost.store.publishing import Verdict, batches, publish
from outpost.store.store import Store

MAX_BACKFILL = 1000
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True, slots=True)
class Backfill:
    """`slots` are those to publish, or with `preview` off those that were published.

    `done` and `in_flight` count slots left out. So does `forgotten`: those of which the history,
    which goes back to `history_from`, may have dropped the entry. `unrecorded` counts those of
    `slots` that have no entry.
    """

    name: str
    time_zone: str
    start: datetime
    end: datetime
    preview: bool
    slots: tuple[datetime, ...]
    done: int
    in_flight: int
    forgotten: int
    unrecorded: int
    history_from: datetime | None
    limit: int = MAX_BACKFILL


def backfill(
    store: Store,
    name: str,
    start: Moment,
    end: Moment,
    declared: Iterable[Schedule] = (),
    *,
    domain: str | None = None,
    preview: bool = False,
    include_forgotten: bool = False,
    progress: Callable[[int], object] = lambda slots: None,
) -> Backfill:
    """Both ends are included, a date covers its whole local day, and the future is left out."""
    source = startable(store, name, declared, domain)
    plan = _plan(source, start, end, include_forgotten)
    # All are built first, so that a failing `input` leaves nothing half done.
    offers = [source.offer(to_ms(slot), origin="backfill") for slot in plan.slots]
    if preview:
        return plan
    if offers:
        source.introduce()
    published: list[datetime] = []
    for batch in batches(offers):
        verdicts = publish(store, batch, "backfill").verdicts
        if Verdict.OUTDATED in verdicts:
            raise source.outdated()
        pairs = zip(batch.offers, verdicts, strict=True)
        published += [from_ms(each.slot) for each, verdict in pairs if verdict == Verdict.PUBLISHED]
        progress(len(verdicts))
    busy = plan.in_flight + len(offers) - len(published)
    return replace(plan, preview=False, slots=tuple(published), in_flight=busy)


def _plan(source: Startable, start: Moment, end: Moment, include_forgotten: bool) -> Backfill:
    store, schedule = source.store, source.schedule
    first, last = _range(schedule, start, end, from_ms(store.time()))
    count = schedule.slots.count(first - _TICK, last)
    if count > MAX_BACKFILL:
        raise InvalidInput(
            f"that range holds {count:,} slots, and a backfill takes at most {MAX_BACKFILL:,}. "
            "Split it into shorter ranges"
        )
    slots = next_slots(schedule.slots, first - _TICK, count)
    entries = history.entries(store, schedule.name)
    kept = [entry for entry in entries if entry.origin != "manual"]
    # A job can outlast its line in the history.
    jobs = history.jobs(store, [slot_job_id(schedule.name, to_ms(slot)) for slot in slots])
    recorded, done, flying = set(), set(), set()
    for entry in (*kept, *filter(None, jobs)):
        covered = slots[bisect_left(slots, entry.slot) : bisect_right(slots, entry.last_slot)]
        recorded.update(covered)
        if not entry.ended:
            flying.update(covered)
        elif _is_done(entry):
            done.update(covered)
    unrecorded = {*slots} - recorded
    # Those in flight count, since a retry takes its entry out of a history that was full.
    is_full = len(entries) >= schedule.keep and _ever_ended(source) >= schedule.keep
    forgotten = _reached(source, unrecorded) if is_full and not include_forgotten else set()
    left_out = done | flying | forgotten
    return Backfill(
        name=schedule.name,
        time_zone=schedule.when.time_zone,
        start=first,
        end=last,
        preview=True,
        slots=tuple(slot for slot in slots if slot not in left_out),
        done=len(done - flying),
        in_flight=len(flying),
        forgotten=len(forgotten),
        unrecorded=len(unrecorded - forgotten),
        history_from=min((entry.slot for entry in kept), default=None),
    )


def _ever_ended(source: Startable) -> int:
    return sum(survey.totals(source.store, source.schedule.name).values())


def _reached(source: Startable, slots: set[datetime]) -> set[datetime]:
    """Less those that the schedulers have yet to come to, which cannot have run."""
    [settled] = survey.settled(source.store, [source.schedule.name])
    return {slot for slot in slots if settled < 0 or to_ms(slot) <= settled}


def _range(
    schedule: Schedule, start: Moment, end: Moment, now: datetime
) -> tuple[datetime, datetime]:
    first = read_moment(start, "from", schedule.when.zone, now)
    last = read_moment(end, "to", schedule.when.zone, now, day_end=True)
    if last < first:
        raise InvalidInput(f"to {iso(to_ms(last))} is before from {iso(to_ms(first))}")
    if first > now:
        raise InvalidInput(
            f"from {iso(to_ms(first))} is in the future, and a backfill takes only past slots"
        )
    return first, min(last, now)


def _is_done(entry: Entry) -> bool:
    """A skipped job that started had nothing to do. One that did not was turned away."""
    ran = entry.status == "skipped" and entry.started_at is not None
    return ran or entry.status in ("success", "partial")
