"""One stage of a schedule, bound to its tables: finding records, and acting on a page of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    Text,
    and_,
    case,
    cast,
    exists,
    false,
    func,
    literal,
    null,
    or_,
    select,
    true,
)
from sqlalchemy.exc import DBAPIError

from outpost.domains import actions
from outpost.domains.actions import Action, Entangled, Keys
from outpost.domains.algebra import negated
from outpost.domains.archive import Archive
from outpost.domains.binding import Binding, Effects, Rejected
from outpost.domains.compiler import Compiler
from outpost.domains.database import cause_of
from outpost.domains.domain import Stage
from outpost.domains.fields import Key, Sql, Term
from outpost.domains.history import own_events
from outpost.domains.misspellings import misspelled_dates
from outpost.domains.problems import AlreadyReported, Where
from outpost.domains.resources import Row
from outpost.domains.specs import AUDIT, ScheduleSpec
from outpost.domains.tiers import FAILED, FIRED, SKIPPED, Tier
from outpost.model.errors import InvalidInput

_ACTIONS: dict[str, Callable[[Binding, Stage, Row], Action]] = {
    "create": actions.Create,
    "update": actions.Update,
    "transition": actions.Transition,
    "notify": actions.Notify,
    "archive": Archive,
    "delete": actions.Delete,
    "workflow": actions.StartWorkflow,
}
_ACT, _GONE, _UNREADABLE, _SKIP, _OVERTAKEN = range(5)


@dataclass
class Page:
    succeeded: list[Key] = field(default_factory=list)
    skipped: list[Key] = field(default_factory=list)
    # Skipped for good, since a more urgent tier is due as well.
    overtaken: list[Key] = field(default_factory=list)
    # They fail, once the values to blame have been fetched.
    misspelled: list[Key] = field(default_factory=list)
    failed: dict[Key, str] = field(default_factory=dict)
    effects: Effects = field(default_factory=Effects)


class Step:
    """`floor` is the last history event from before the run. `retry_now` ignores back-off."""

    def __init__(self, binding: Binding, stage: Stage, floor: int = 0, retry_now: bool = False):
        self.tag = stage.tag
        self._binding = binding
        self._where = ("schedules", binding.occasion.schedule)
        schedule = binding.domain.spec.schedules[binding.occasion.schedule]
        self.row, selected, retention = _source(binding, schedule)
        row = self.row
        self._compiler = Compiler(row, binding.occasion, retention)
        # A record whose fate hangs on a date that cannot be read is selected, in order to fail.
        doubts = [self._skip(schedule, stage, guess=True)]
        if schedule.source and (text := schedule.source.filter) is not None:
            where = (*self._where, "source", "filter")
            selected.append(self._compile(where, text, guess=True))
            doubts.append(negated(self._compile(where, text, guess=False)))
        skip = self._skip(schedule, stage)
        verdicts = [(skip, _SKIP)]
        self._dates = [*self._compiler.dates.values()]
        if self._dates:
            unreadable = or_(*(condition for condition, _ in self._dates))
            verdicts.append((and_(unreadable, or_(*doubts)), _UNREADABLE))
        self._tier = None
        if stage.lead is not None:
            with binding.problems.at(*self._where, "relativeTo"):
                self._tier = tier = Tier(binding, schedule, stage, row)
                stages = binding.domain.stages(binding.occasion.schedule)
                position = stages.index(stage)
                selected.append(tier.due(skip, retry_now, report_unreadable=position == 0))
                verdicts.insert(0, (tier.unreadable, _UNREADABLE))
                self._dates.insert(0, (tier.unreadable, tier.date))
                for later in stages[position + 1 :] if schedule.catch_up == "latest" else []:
                    if stage.spec.action == later.spec.action == "notify":
                        crossed = Tier(binding, schedule, later, row).crossed
                        sent = and_(crossed, negated(self._skip(schedule, later)))
                        verdicts.insert(1, (sent, _OVERTAKEN))
        read = {*row.looked_in, *(each.table for each in self._compiler.readings)}
        if stage.spec.action is None:
            raise AlreadyReported
        self.action = _ACTIONS[stage.spec.action](binding, stage, row)
        self._group = self._grouping(read)
        self.batches = self._group is None
        if isinstance(self.action, actions.Create):
            selected += self._not_just_created(floor)
        self._selected = and_(true(), *selected)
        # The conditions stay out of WHERE, where they could tempt the planner away from the key.
        verdict = case((negated(self._selected), _GONE), *verdicts, else_=_ACT)
        self._screen = select(row.key_value, verdict).where(row.chosen).order_by(row.key)
        if self.action.changes_source:
            self._screen = self._screen.with_for_update(key_share=not self.action.removes)

    def _compile(self, where: Where, text: str, guess: bool) -> Sql:
        with self._binding.problems.at(*where):
            return self._compiler.compile(text, guess)
        return false()

    def _skip(self, schedule: ScheduleSpec, stage: Stage, guess: bool = False) -> Sql:
        texts = {self._where: schedule.skip_if, stage.where: stage.spec.skip_if}
        return or_(
            false(), *(self._compile((*at, "skipIf"), it, guess) for at, it in texts.items() if it)
        )

    def _grouping(self, read: set[str]) -> Sql | None:
        """A value that is equal for any two records of which one may affect the other's verdict.

        None if no record can. In `exists(Target, f == $record.x ...)`, where `f` is created as a
        copy of `x`, a new row only matters to records with the same `x`.
        """
        action, source = self.action, self.row.resource
        target = action.record.resource
        creates = isinstance(action, actions.Create)
        if target.table_name not in read or not (creates or action.changes_source):
            return None
        if creates and target.table_name not in self.row.looked_in:
            readings = [each for each in self._compiler.readings if each.table == target.table_name]
            for each in sorted(action.assignments, key=lambda it: it.copies != source.key.column):
                pair = (each.field, each.copies and source.find(each.copies))
                if pair[1] and all(
                    pair in [(target.find(own), source.find(outer)) for own, outer in it.links]
                    for it in readings
                ):
                    if pair[1] == source.key:
                        return None
                    term = self.row.term(each.copies or "")
                    return func.lower(term.sql) if term.kind == "string" else term.sql
        return null()

    def _not_just_created(self, floor: int) -> list[Sql]:
        """Else a schedule that creates records in its own source would never end."""
        target, audit = self.action.record.resource, self._binding.audit
        if target.table_name != self.row.resource.table_name:
            return []
        created = exists().where(
            audit.c.record_id == cast(self.row.key, Text),
            audit.c.resource == target.name,
            audit.c.event == "created",
            audit.c.actor_name == self._binding.occasion.schedule,
            audit.c.id + 0 > floor,
        )
        return [~created.correlate_except(audit)]

    def scan(self, after: Key | None, limit: int) -> Keys:
        """The next keys that look due. `act` looks at each again, under its lock."""
        row, binding = self.row, self._binding
        query = select(row.key_value).where(self._selected).order_by(row.key).limit(limit)
        if after is None:
            query = query.where(row.key.is_not(None))
        else:
            query = query.where(row.key > binding.dialect.typed(literal(after), row.resource.key))
        keys: Keys = [row[0] for row in binding.database.fetch(query)]
        if keys and isinstance(keys[-1], bytes):
            raise InvalidInput(f'the keys of {row.resource.name} are binary. Set another "key"')
        return keys

    def act(self, keys: Keys) -> Page:
        page = Page()
        for wave in [keys] if self._group is None else self._waves(keys, page):
            rows = self._binding.database.fetch(self._screen, wave)
            ready = [row[0] for row in rows if row[1] == _ACT]
            if len(ready) < len(rows):
                for row in rows:
                    self._pass_over(row[0], row[1], page)
            self._attempt(ready, page)
        page.failed |= misspelled_dates(self.row, self._dates, page.misspelled)
        return self.end(page)

    def _pass_over(self, key: Key, verdict: int, page: Page) -> None:
        if verdict == _UNREADABLE:
            page.misspelled.append(key)
        elif verdict == _SKIP:
            page.skipped.append(key)
        elif verdict == _OVERTAKEN:
            page.overtaken.append(key)

    def end(self, page: Page) -> Page:
        if self._tier:
            if self.action.removes:
                self._tier.forget(page.succeeded)
            self._tier.mark(FIRED, [*page.succeeded, *page.overtaken])
            self._tier.mark(SKIPPED, page.skipped)
            self._tier.mark(FAILED, [*page.failed])
        self.action.end_page(page.effects)
        return page

    def _waves(self, keys: Keys, page: Page) -> Sequence[Keys]:
        """Batches, in order, whose records cannot affect each other."""
        assert self._group is not None
        query = self._screen.add_columns(self._group)
        earlier: Counter[Any] = Counter()
        waves: dict[int, list[Key]] = {}
        for key, verdict, group in self._binding.database.fetch(query, keys):
            if verdict == _ACT or earlier[group]:
                waves.setdefault(earlier[group], []).append(key)
                earlier[group] += 1
            else:
                # No record before it will act, so its verdict stands.
                self._pass_over(key, verdict, page)
        return [*waves.values()]

    def _attempt(self, keys: Keys, page: Page) -> None:
        """Act on all at once. If that fails, narrow it down to the records that are to blame."""
        database = self._binding.database
        while keys:
            try:
                with database.savepoint():
                    effects = self.action.apply(keys)
            except Rejected as rejected:
                page.failed |= rejected.causes
                keys = [key for key in keys if key not in rejected.causes]
                continue
            except (DBAPIError, Entangled) as error:
                if isinstance(error, DBAPIError):
                    if not database.dialect.blames_record(error):
                        raise
                    if len(keys) == 1:
                        page.failed[keys[0]] = cause_of(error)
                        return
                size = -(-len(keys) // 8)
                for start in range(0, len(keys), size):
                    self._attempt(keys[start : start + size], page)
                return
            page.succeeded += keys
            page.effects.add(effects)
            return


def _source(binding: Binding, schedule: ScheduleSpec) -> tuple[Row, list[Sql], Term | None]:
    """The source's row, the conditions that narrow it, and its own meaning of retentionDays."""
    source, spec = schedule.source, binding.domain.spec
    if source is None:
        return binding.catalog.nothing(), [], None
    if source.table not in (AUDIT, spec.audit_table):
        return binding.catalog.row(source.resource), [], None
    row = binding.catalog.events()
    resource = row.table.c.resource
    conditions: list[Sql] = [own_events(row)]
    if source.resource != "*":
        conditions.append(resource == source.resource)
    own = {
        name: each.retention_days
        for name, each in spec.resources.items()
        if each.retention_days is not None
    }
    retention = (
        Term(case(own, value=resource, else_=spec.retention_days), "integer") if own else None
    )
    return row, conditions, retention
