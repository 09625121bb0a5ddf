"""Checks that the parts of a domain file fit together. None needs the database."""

import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path

from outpost.domains.destination import check_destination
from outpost.domains.document import read_document
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.expression import parse_expression, subqueries
from outpost.domains.moments import parse_moment, parse_offset
from outpost.domains.problems import Problems, Where, unknown
from outpost.domains.specs import AUDIT, ActionSpec, NotificationSpec, ScheduleSpec
from outpost.domains.template import Template
from outpost.domains.validation import validate
from outpost.domains.variables import Occasion, RecordField
from outpost.triggers import load_zone, parse_trigger

_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}")
# The keys that each action needs, and those it may have.
_ACTION_KEYS: dict[str, tuple[list[str], list[str]]] = {
    "create": (["target"], ["input"]),
    "update": (["input"], []),
    "transition": (["transition"], []),
    "notify": (["channels", "template"], ["recipients", "batched"]),
    "archive": (["destination"], ["format", "delete_after_archive"]),
    "delete": ([], []),
    "workflow": (["workflow"], ["input"]),
}
_OWN_KEYS = {key for needed, allowed in _ACTION_KEYS.values() for key in needed + allowed}
_RELATIVE_KEYS = ("relative_to", "offset", "tiers", "catch_up", "rearm")


def inspect_file(path: str | Path, home: Path) -> tuple[Domain, Problems]:
    """As much of the domain as is valid, and the problems with the rest."""
    problems = Problems(str(path), {})
    spec, dropped = validate(read_document(Path(path), problems), problems)
    domain = Domain(str(path), Path(path).absolute().parent, home, spec, problems.lines)
    _Checks(domain, problems, dropped).everything()
    return domain, problems


def read_domain(path: str | Path, home: Path) -> Domain:
    domain, problems = inspect_file(path, home)
    problems.raise_any()
    return domain


class _Checks:
    def __init__(self, domain: Domain, problems: Problems, dropped: set[Where]) -> None:
        self.domain = domain
        self.spec = domain.spec
        self.problems = problems
        self.add = problems.add
        self.dropped = dropped

    def everything(self) -> None:
        spec = self.spec
        if not _NAME.fullmatch(self.domain.full_name(OUTBOX)) or not spec.name:
            self.add(("name",), f'"{spec.name:.80}" must be letters, digits, ".", "_" and "-"')
        if spec.name in ("default", "local"):
            self.add(("name",), f'"{spec.name}" is taken by outpost. Choose another name')
        if not re.fullmatch(r"\w{1,50}", spec.audit_table) or spec.audit_table.startswith(
            "_outpost_"
        ):
            self.add(("auditTable",), f'"{spec.audit_table:.80}" is not a free, plain table name')
        with self.problems.at("timeZone"):
            load_zone(spec.time_zone)
            with self.problems.at("heartbeat"):
                self.domain.heartbeat()
        for name in [*spec.resources]:
            self.resource(name)
        if spec.people:
            self.known(("people", "resource"), spec.people.resource, "resources")
            for channel in spec.people.addresses:
                self.known(("people", "addresses", channel), channel, "channels")
        for name, rule in spec.rules.items():
            self.known(("rules", name, "resource"), rule.resource, "resources")
            self.expression(("rules", name, "require"), rule.require)
        for name, standalone in spec.notifications.items():
            self.known(("notifications", name, "resource"), standalone.resource, "resources")
            self.expression(("notifications", name, "when"), standalone.when)
            self.notification(("notifications", name), standalone)
        for name, schedule in spec.schedules.items():
            self.schedule(name, schedule)

    def was_dropped(self, where: Where) -> bool:
        return any(where[:length] in self.dropped for length in range(len(where) + 1))

    def known(self, where: Where, name: str, section: str) -> bool:
        return self.listed(where, name, getattr(self.spec, section), (section,))

    def listed(self, where: Where, name: str, names: Collection[str], section: Where) -> bool:
        if name not in names and not self.was_dropped((*section, name)):
            self.add(where, unknown(str(section[-1])[:-1], name, names))
        return name in names

    def need(self, where: Where, value: object, reason: str) -> None:
        if value in (None, "", [], {}) and not self.was_dropped(where):
            self.add(where[:-1], f'"{where[-1]}" is missing. {reason}')

    def refuse(self, where: Where, spec: ActionSpec, keys: Collection[str], reason: str) -> None:
        for key in spec.model_fields_set.intersection(keys):
            self.add((*where, spec.model_fields[key].alias or key), reason)

    def resource(self, name: str) -> None:
        where = ("resources", name)
        table = self.domain.table_name(name)
        if not re.fullmatch(r"[^.\0]+(\.[^.\0]+)?", table):
            self.add((*where, "table"), f'"{table:.80}" is not a table. Write NAME or SCHEMA.NAME')
            del self.spec.resources[name]
            self.dropped.add(where)
            return
        if table == self.spec.audit_table or table.startswith("_outpost_"):
            self.add(where, f'the table "{table}" belongs to outpost. Use another')
        for field_name, field in self.spec.resources[name].fields.items():
            at = (*where, "fields", field_name)
            if field.source or field.by or field.field:
                for key, value in (("from", field.source), ("by", field.by)):
                    self.need((*at, key), value, "A lookup needs from and by")
                if field.source:
                    self.known((*at, "from"), field.source, "resources")
            else:
                self.need((*at, "type"), field.type, "Give a type, or from, by and field")

    def expression(self, where: Where, text: str | None) -> None:
        if text is not None:
            with self.problems.at(*where):
                for resource, _ in subqueries(parse_expression(text)):
                    self.known(where, resource, "resources")

    def notification(self, where: Where, spec: NotificationSpec | ActionSpec) -> None:
        people = self.spec.people
        self.need((*where, "channels"), spec.channels, "Name at least one")
        for channel in spec.channels:
            if not self.known((*where, "channels"), channel, "channels"):
                continue
            if people and channel in people.addresses:
                recipients = spec.recipients.field or spec.recipients.roles
                self.need((*where, "recipients"), recipients, "Give a field or roles")
            elif "{address}" in self.spec.channels[channel]:
                self.need(("people", "addresses", channel), None, "Its URL has {address}")
        if spec.recipients.field or spec.recipients.roles:
            if not people and not self.was_dropped(("people",)):
                self.add((*where, "recipients"), 'add "people" to say where recipients are found')
            if people and spec.recipients.roles:
                self.need(("people", "roles"), people.roles, "A notification uses roles")
        if spec.template:
            self.need(
                (*where, "template", "body"), spec.template.subject + spec.template.body, "Add text"
            )
            for key in ("subject", "body"):
                with self.problems.at(*where, "template", key):
                    Template(getattr(spec.template, key))

    def schedule(self, name: str, spec: ScheduleSpec) -> None:
        where = ("schedules", name)
        if not _NAME.fullmatch(name) or len(self.domain.full_name(name)) > 128 or name == OUTBOX:
            self.add(
                where,
                'a name has letters, digits, ".", "_" and "-", at most 128 with the domain\'s, '
                f'and is not "{OUTBOX}"',
            )
        parsers: tuple[tuple[str, str | None, Callable[[str], object]], ...] = (
            ("timeZone", spec.time_zone, load_zone),
            ("startAt", spec.start_at, parse_moment),
            ("recurrence", spec.recurrence, parse_trigger),
            ("offset", spec.offset, parse_offset),
        )
        for key, text, parse in parsers:
            with self.problems.at(*where, key):
                if text is not None:
                    parse(text)
        if spec.source:
            self.source((*where, "source"), spec)
        if not spec.relative:
            self.refuse(where, spec, _RELATIVE_KEYS, 'it applies only to "type: relative"')
            if not self.was_dropped((*where, "type")):
                self.need((*where, "recurrence"), spec.recurrence, 'Try "daily at 06:00"')
        else:
            self.need((*where, "source"), spec.source, "Name the resource that has the date")
            self.need((*where, "relativeTo"), spec.relative_to, "Name the date field")
        if spec.tiers:
            self.tiers(where, spec)
        elif not self.was_dropped((*where, "tiers")):
            self.action(where, spec, spec)

    def source(self, where: Where, schedule: ScheduleSpec) -> None:
        source = schedule.source
        assert source
        audit = (AUDIT, self.spec.audit_table)
        self.expression((*where, "filter"), source.filter)
        if source.resource == "*":
            if source.table not in audit:
                self.add(where, f'resource "*" selects history events. Add table: {AUDIT}')
        elif self.known((*where, "resource"), source.resource, "resources"):
            tables = [AUDIT, self.domain.table_name(source.resource)]
            if source.table not in (None, *audit, *tables):
                self.add((*where, "table"), unknown("table", source.table or "", tables))

    def tiers(self, where: Where, spec: ScheduleSpec) -> None:
        misplaced = {*_OWN_KEYS, "action", "notification", "offset"}
        self.refuse(where, spec, misplaced, "this schedule has tiers. Move it into a tier")
        self.expression((*where, "skipIf"), spec.skip_if)
        tags = set()
        for position, tier in enumerate(spec.tiers):
            at = (*where, "tiers", position)
            self.need((*at, "daysUntil"), tier.days_until, "Say when the tier fires")
            if (tag := tier.tag or str(tier.days_until)) in tags and tag != "None":
                self.add((*at, "tag"), f'two tiers have the tag "{tag}". Give each its own')
            tags.add(tag)
            self.action(at, tier, spec)

    def action(self, where: Where, spec: ActionSpec, schedule: ScheduleSpec) -> None:
        self.expression((*where, "skipIf"), spec.skip_if)
        if spec.notification:
            self.notification((*where, "notification"), spec.notification)
        self.need((*where, "action"), spec.action, f"Use one of {', '.join(_ACTION_KEYS)}")
        if spec.action is None:
            return
        needed, allowed = _ACTION_KEYS[spec.action]
        for key in needed:
            self.need((*where, key), getattr(spec, key), f"The action {spec.action} needs it")
        others = _OWN_KEYS.difference(needed, allowed)
        self.refuse(where, spec, others, f"the action {spec.action} has no use for it. Remove it")
        source_at = (*where[:2], "source")
        if spec.action not in ("create", "notify", "workflow"):
            self.need(source_at, schedule.source, f"The action {spec.action} needs records")
        if spec.action == "notify" and spec.channels:
            self.notification(where, spec)
        if spec.target:
            self.known((*where, "target"), spec.target, "resources")
        if spec.destination:
            with self.problems.at(*where, "destination"):
                check_destination(spec.destination)
        if spec.transition and schedule.source:
            name = schedule.source.resource
            if schedule.source.table in (AUDIT, self.spec.audit_table):
                self.add((*where, "transition"), "history events have no state to change")
            elif resource := self.spec.resources.get(name):
                section = ("resources", name, "transitions")
                self.listed((*where, "transition"), spec.transition, resource.transitions, section)
        now = datetime.now(UTC)
        for key, value in spec.input.items():
            with self.problems.at(*where, "input", key):
                if isinstance(Occasion("", load_zone("UTC"), now, now).resolve(value), RecordField):
                    self.need(source_at, schedule.source, f"{value} needs records")
