"""Offers due slots to Redis, and deals with each answer."""

import random
from collections import Counter, deque
from collections.abc import Callable, Iterator

import structlog

from outpost.model import tracebacks
from outpost.model.errors import RedisOutage, RedisUnavailable
from outpost.model.failure import ErrorHook, Failure
from outpost.model.instants import from_ms, iso
from outpost.scheduler.agenda import Agenda, Group, prepare
from outpost.scheduler.clock import Clock
from outpost.scheduler.missed import settle_missed
from outpost.scheduler.plan import Plan, latest_slot
from outpost.store import publishing
from outpost.store.offers import Offer
from outpost.store.publishing import BATCH_OFFERS, Receipt, Stretch, Verdict
from outpost.store.scripts import ZONE_SHIFT_MS
from outpost.store.store import Store

_EVENTS = {"P": "published", "D": "duplicate", "L": "duplicate", "X": "skipped", "O": "skipped"}
_NEEDS_ACTION = frozenset("CGL")

log = structlog.get_logger()


class Dispatcher:
    """`counts` holds how many slots were published, duplicate, skipped, missed and failed."""

    def __init__(
        self, store: Store, agenda: Agenda, clock: Clock, on_error: ErrorHook | None
    ) -> None:
        self._store = store
        self._agenda = agenda
        self._clock = clock
        self._on_error = on_error
        self.counts: Counter[str] = Counter()
        self.on_published: Callable[[float], None] | None = None  # given the lateness, in seconds
        self.log_duplicate = log.debug
        self._unlogged: deque[tuple[list[Offer], Receipt]] = deque()
        self._unrecorded: dict[str, tuple[Plan, Stretch, Exception]] = {}
        self.stalled: tuple[list[Plan], RedisOutage] | None = None
        self.unheard: Exception | None = None  # the first failure, if there is no hook

    def publish_due(self) -> None:
        """Raises `RedisOutage` and keeps what it could not send in `stalled`, for next time."""
        self._resume_stalled()
        due = self._agenda.take_due(self._clock.now())
        groups, late, done = due.groups, [*due.waiting], list[Plan]()
        # Replicas that go in different orders share the work instead of repeating it.
        random.shuffle(groups)
        try:
            self.record_failures()
            while groups or late:
                if not groups:
                    self._catch_up(late, groups, done)
                elif self._clock.now() >= groups[-1].expiry:
                    late += groups.pop().members()
                else:
                    self._send(groups[-1], late, done)
                    groups.pop()
            self.record_failures()
        except RedisOutage as outage:
            self.stalled = [*late, *(plan for each in groups for plan in each.members())], outage
            raise
        finally:
            for plan in done:
                self._agenda.add(plan, plan.following())

    def log_some(self) -> bool:
        """Logging waits until the slots are out. Returns whether there was anything to log."""
        if not self._unlogged:
            return False
        offers, receipt = self._unlogged.popleft()
        for (job_id, name, slot, run_id, _, _), verdict in zip(
            offers, receipt.verdicts, strict=True
        ):
            fields = {"schedule": name, "slot": iso(slot), "job_id": job_id, "run_id": run_id}
            if verdict == "P":
                log.info("slot_published", late_ms=receipt.at - slot, **fields)
                if self.on_published:
                    self.on_published((receipt.at - slot) / 1000)
            elif verdict in "DL":
                self.log_duplicate("slot_already_published", **fields)
            elif verdict in "XO":
                reason = "disabled" if verdict == Verdict.DISABLED else "overlap"
                log.info("slot_skipped", reason=reason, **fields)
        for verdict, event in _EVENTS.items():
            self.counts[event] += receipt.verdicts.count(verdict)
        for name in receipt.discarded_cursors:
            log.warning("cursor_discarded", schedule=name, reason="it was more than a day ahead")
        return True

    def record_failures(self) -> None:
        """Write the entries of failed publications, which may have had to wait for Redis."""
        if not self._unrecorded:
            return
        failures = [*self._unrecorded.values()]
        self.settle([(plan, stretch.settled) for plan, stretch, _ in failures])
        for _, stretch, error in failures:
            cause, trace = tracebacks.summary(error), tracebacks.details(error)
            publishing.record_unpublished(
                self._store, stretch, cause, trace, self._clock.override()
            )
            del self._unrecorded[stretch.name]

    def settle(self, gaps: list[tuple[Plan, int]]) -> None:
        """Give an outcome to each plan's slots up to the one given."""
        for stretch in settle_missed(self._store, gaps, self._clock.override()):
            self.counts["missed"] += stretch.slots
            span = {"slot": iso(stretch.first), "last_slot": iso(stretch.last)}
            log.warning("slots_missed", schedule=stretch.name, **span, count=stretch.slots)

    def _catch_up(self, late: list[Plan], groups: list[Group], done: list[Plan]) -> None:
        """Bring one batch of plans to their latest slot: to be offered, or else missed."""
        now = int(self._clock.now())
        plans = [plan for plan in late[-BATCH_OFFERS:] if not plan.dropped]
        for plan in plans:
            if plan.following() <= now:
                plan.slot = latest_slot(plan.trigger, now)
        missed = [plan for plan in plans if now >= plan.expiry()]
        self.settle([(plan, plan.slot) for plan in missed])
        del late[-BATCH_OFFERS:]
        done += missed
        current = deque(plan for plan in plans if now < plan.expiry())
        while current:
            # They were in time when the work on them began, and are sent however long it takes.
            group = prepare(self._store.settings, _draining(current))
            groups.append(group._replace(expiry=float("inf")))

    def _send(self, group: Group, late: list[Plan], done: list[Plan]) -> None:
        """Changes nothing here unless Redis answers, so that an outage can put it all back."""
        failed, sent = list(group.broken), group.plans
        if group.batch:
            try:
                receipt = publishing.publish(
                    self._store, group.batch, "schedule", self._clock.override()
                )
            except RedisOutage:
                raise
            except RedisUnavailable as error:
                failed += [(plan, error) for plan in sent]
                sent = []
            else:
                self._unlogged.append(([*group.batch.offers], receipt))
                if not _NEEDS_ACTION.isdisjoint(receipt.verdicts):
                    sent = self._act_on(group, receipt, late)
        for plan, cause in failed:
            self._fail(plan, cause, record=True)
            done.append(plan)
        done += sent

    def _act_on(self, group: Group, receipt: Receipt, late: list[Plan]) -> list[Plan]:
        assert group.batch
        answers = [*zip(group.plans, group.batch.offers, receipt.verdicts, strict=True)]
        behind = [plan for plan, _, verdict in answers if verdict == Verdict.GAP]
        # The cursor must pass a local duplicate, or it would show as overdue. But not if another
        # slot is near, since the replica with the other data may be about to offer that one.
        duplicates = [
            (plan, plan.slot)
            for plan, _, verdict in answers
            if verdict == Verdict.LOCAL_DUPLICATE and plan.following() - plan.slot > ZONE_SHIFT_MS
        ]
        self.settle([*((plan, plan.previous()) for plan in behind), *duplicates])
        late += behind
        for plan, offer, verdict in answers:
            if verdict == Verdict.CONFLICT:
                self._fail(plan, publishing.conflict(offer.job_id), record=False)
        return [plan for plan, _, verdict in answers if verdict != Verdict.GAP]

    def _resume_stalled(self) -> None:
        """A slot that an outage held up has failed once it may no longer be published."""
        if self.stalled is None:
            return
        (plans, outage), now = self.stalled, int(self._clock.now())
        self.stalled = None
        for plan in plans:
            if now >= plan.expiry():
                self._fail(plan, outage, record=True)
                plan.slot = max(plan.following(), latest_slot(plan.trigger, now))
            self._agenda.add(plan, plan.slot)

    def _fail(self, plan: Plan, error: Exception, record: bool) -> None:
        if plan.dropped:
            return
        schedule, plan.failed = plan.schedule, plan.slot
        self.counts["failed"] += 1
        if record:
            # Only the latest waits for Redis. Earlier ones will be recorded as missed.
            stretch = Stretch(
                schedule.name, plan.revision, schedule.keep, plan.previous(), plan.slot
            )
            self._unrecorded[schedule.name] = plan, stretch, error
        if self._on_error is None:
            self.unheard = self.unheard or error
            return
        try:
            self._on_error(error, Failure(schedule.name, from_ms(plan.slot)))
        except Exception as broken:
            log.warning("on_error_failed", schedule=schedule.name, error=tracebacks.summary(broken))


def _draining(plans: deque[Plan]) -> Iterator[Plan]:
    while plans:
        yield plans.popleft()
