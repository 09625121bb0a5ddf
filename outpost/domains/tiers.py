"""When a tier is due for a record, and the marks that keep it from firing twice.

A threshold has passed if the record's date is at most the horizon: now, plus the tier's lead. A
mark keeps the horizon at which it was made, so it covers a date up to that and no later.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import (
    Text,
    and_,
    case,
    cast,
    delete,
    exists,
    false,
    literal,
    or_,
    select,
    true,
)

from outpost.domains.algebra import Algebra, holds_no_date
from outpost.domains.binding import Binding
from outpost.domains.domain import Stage
from outpost.domains.fields import Field, Key, Sql
from outpost.domains.ledger import marks
from outpost.domains.resources import Row
from outpost.domains.specs import ScheduleSpec

FIRED, FAILED, SKIPPED = "fired", "failed", "skipped"
# Seconds until a failed tier is tried again, by the failures before. The last one repeats.
_RETRIES = (300, 900, 3600, 4 * 3600, 12 * 3600)


class Tier:
    def __init__(self, binding: Binding, schedule: ScheduleSpec, stage: Stage, row: Row) -> None:
        assert stage.lead is not None
        self._binding = binding
        self._row = row
        self._tag = stage.tag
        self._rearm = schedule.rearm
        occasion = binding.occasion
        algebra = Algebra(binding.dialect, occasion)
        self.date = date = algebra.moment(row.term(schedule.relative_to or ""))
        horizon = algebra.constant(stage.lead.after(occasion.now, occasion.zone))
        self._horizon = {kind: algebra.as_kind(horizon, kind) for kind in ("date", "datetime")}
        limit = self._horizon[date.kind]
        self._limit = limit.constant
        self.crossed = date.sql <= limit.sql
        self.unreadable = holds_no_date(date)

    def due(self, skip: Sql, retry_now: bool, report_unreadable: bool) -> Sql:
        covers = marks.c.covers_day if self.date.kind == "date" else marks.c.covers_instant
        covered: Sql = covers.op(">=", is_comparison=True)(self.date.sql)
        waiting = (
            false() if retry_now else marks.c.retry_at > self._binding.occasion.now.timestamp()
        )
        holds = case(
            (marks.c.state == FIRED, covered if self._rearm else true()),
            (marks.c.state == FAILED, waiting),
            # A skipped tier is counted once, and fires if its skipIf stops holding.
            else_=and_(covered, skip),
        )
        mark = exists().where(*self._own(), marks.c.record_id == cast(self._row.key, Text), holds)
        crossed = or_(self.crossed, self.unreadable) if report_unreadable else self.crossed
        near = self._binding.dialect.bounds(
            self.date, "due" if report_unreadable else "<=", self._limit
        )
        return and_(*near, ~mark.correlate_except(marks), crossed)

    def _own(self) -> tuple[Sql, Sql]:
        return marks.c.schedule == self._binding.schedule, marks.c.tag == self._tag

    def mark(self, state: str, keys: Sequence[Key]) -> None:
        if not keys:
            return
        binding = self._binding
        # Retries fall on shared instants, so that many failing records make one entry in the log.
        now = binding.occasion.now.timestamp()
        retries = [(now // wait + 1) * wait + wait * (now % wait > wait / 2) for wait in _RETRIES]
        values: dict[str, Any] = {
            "schedule": literal(binding.schedule),
            "tag": literal(self._tag),
            "record_id": cast(self._row.key, Text),
            "state": literal(state),
            "covers_day": self._horizon["date"].sql,
            "covers_instant": self._horizon["datetime"].sql,
            "failures": literal(int(state == FAILED)),
            "retry_at": literal(retries[0]),
        }
        rows = select(*values.values()).select_from(self._row.table).where(self._row.chosen)
        insert = binding.dialect.insert(marks).from_select([*values], rows)
        renewed = {name: insert.excluded[name] for name in [*values][3:]}
        if state == FAILED:
            renewed["failures"] = marks.c.failures + 1
            renewed["retry_at"] = case(
                dict(enumerate(retries)), value=marks.c.failures, else_=retries[-1]
            )
        upsert = insert.on_conflict_do_update(index_elements=[*values][:3], set_=renewed)
        binding.database.execute(upsert, keys)

    def forget(self, keys: Sequence[Key]) -> None:
        """The records are deleted, and a new one may be given the same key."""
        binding = self._binding
        tags = [each.tag for each in binding.domain.stages(binding.occasion.schedule)]
        chosen = binding.dialect.among(marks.c.record_id, Field("", "string", "string", "", "text"))
        stale = delete(marks).where(self._own()[0], marks.c.tag.in_(tags), chosen)
        binding.database.execute(stale, keys)
