"""What a schedule does to records. An action takes a batch of keys, in a few statements."""

import hashlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, Text, cast, delete, insert, literal, select, update

from outpost.domains.algebra import Algebra, negated
from outpost.domains.assignments import Assignment, assign, changes
from outpost.domains.binding import Binding, Effects, Reader, Rejected
from outpost.domains.compiler import Compiler
from outpost.domains.domain import Stage
from outpost.domains.fields import Key, Sql
from outpost.domains.history import record_events
from outpost.domains.notice import Notice
from outpost.domains.outbox import post
from outpost.domains.problems import AlreadyReported, Where
from outpost.domains.resources import Row
from outpost.domains.values import coerce, present, to_json
from outpost.domains.variables import RecordField
from outpost.model.errors import InvalidInput
from outpost.model.names import MAX_ID
from outpost.model.values import MAX_INPUT, parse

Keys = Sequence[Key]

_IGNORED = "the database left the record as it was. Look for a trigger or a row security policy"


class Entangled(Exception):
    """A rule failed for a batch whose records bear on each other. Fewer at a time may pass."""


class Action:
    event: str | None = None
    # Whether it changes or deletes the source record, which is then locked first.
    changes_source = False
    removes = False

    def __init__(self, binding: Binding, stage: Stage, source: Row, record: Row | None = None):
        self.binding = binding
        self.stage = stage
        self.source = source
        # The record that the history event is about.
        self.record = record or source
        self.assignments: list[Assignment] = []
        self._rules: list[tuple[str, Select[Any], bool]] = []
        self._log: list[Any] = []
        self._notices = []
        if self.event in ("created", "updated", "transitioned"):
            self._bind_rules()
        notices = [((*stage.where, "notification"), stage.spec.notification, record and source)]
        notices += [
            (("notifications", name), each, None)
            for name, each in binding.domain.spec.notifications.items()
            if each.resource == self.record.resource.name and self.event in each.on
        ]
        for where, spec, origin in notices:
            with binding.problems.at(*where):
                if spec:
                    self._notices.append(Notice(binding, where, spec, self.record, origin))

    def apply(self, keys: Keys) -> Effects:
        """All or nothing: the caller rolls back if it raises."""
        raise NotImplementedError

    def fit(self, keys: Keys) -> Keys:
        """The first of these keys, as many as one page can hold in memory."""
        return keys

    def end_page(self, effects: Effects) -> None:
        """The last thing in a page's transaction."""

    def _run(self, statement: Any, keys: Keys) -> Any:
        return self.binding.database.execute(statement, keys)

    def _record(self, keys: Keys) -> None:
        for statement in self._log:
            self._run(statement, keys)

    def _delete(self, keys: Keys) -> None:
        row = self.source
        if self._run(delete(row.resource.table).where(row.chosen), keys).rowcount == len(keys):
            return
        # SQLite counts neither a view's rows nor those that a cascade reached first.
        if kept := self._run(select(row.key_value).where(row.chosen), keys).scalars().all():
            raise Rejected(dict.fromkeys(kept, _IGNORED))

    def _events(self, details: Sql | dict[str, Any]) -> list[Any]:
        if not (self.event and self.record.resource.audited):
            return []
        text = literal(to_json(details)) if isinstance(details, dict) else details
        return [record_events(self.binding, self.record, self.event, text)]

    def _bind_rules(self) -> None:
        for name, rule in self.binding.domain.spec.rules.items():
            if rule.resource == self.record.resource.name:
                with self.binding.problems.at("rules", name, "require"):
                    row = self.binding.catalog.row(rule.resource)
                    compiler = Compiler(row, self.binding.occasion)
                    broken = negated(compiler.compile(rule.require))
                    read = {*row.looked_in, *(each.table for each in compiler.readings)}
                    cause = f"rule {name}: {rule.message or ' '.join(rule.require.split())}"
                    query = select(row.key_value).where(row.chosen, broken)
                    self._rules.append((cause, query, row.resource.table_name in read))

    def _conclude(self, keys: Keys, source_keys: Keys) -> Effects:
        """Hold the records to the rules, and send what they call for."""
        for cause, query, entangles in self._rules:
            if broken := set(self._run(query, keys).scalars()):
                if entangles and len(keys) > 1:
                    raise Entangled
                pairs = zip(keys, source_keys, strict=True)
                raise Rejected({origin: cause for key, origin in pairs if key in broken})
        effects = Effects()
        for notice in self._notices:
            effects.add(notice.post(keys, source_keys))
        return effects

    def _assign(self, where: Where, name: str, value: Any) -> None:
        with self.binding.problems.at(*where):
            new = assign(self.binding, self.source, self.record.resource, name, value)
            if self.changes_source and new.field == self.record.resource.key:
                raise InvalidInput(f"{name} is the record's key, which history follows. Leave it")
            if any(each.field == new.field for each in self.assignments):
                raise InvalidInput(f"{new.field.column} is set twice. Keep one")
            self.assignments.append(new)

    def _assign_input(self) -> None:
        for name, value in self.stage.spec.input.items():
            self._assign((*self.stage.where, "input", name), name, value)


class Create(Action):
    event = "created"

    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source, binding.catalog.row(stage.spec.target or ""))
        target = self.record.resource
        self._assign_input()
        given = [target.find(name) for name in stage.spec.input]
        for name, field in target.spec.fields.items():
            if field.default is not None and target.find(name) not in (None, *given):
                self._assign(("resources", target.name, "fields", name), name, field.default)
        values = {each.field.column: each.value for each in self.assignments}
        key = target.key
        if key not in given and key.column not in values and not key.has_default:
            if key.stored in ("string", "uuid", "any"):
                values[key.column] = binding.dialect.new_uuid(key)
            else:
                binding.problems.add(
                    stage.where, f'nothing gives {key.column} a value. Add it to "input"'
                )
        if values:
            rows = select(*values.values()).select_from(source.table).where(source.chosen)
            self._insert = insert(target.table).from_select([*values], rows.order_by(source.key))
        else:
            self._insert = insert(target.table)
        self._insert = self._insert.returning(self.record.key_value)
        # The event holds what the new row holds, which the source may not have spelled that way.
        stored = [
            Assignment(
                it.name, it.field, it.value, binding.dialect.json_text(*self.record.raw(it.name))
            )
            if not isinstance(it.json, str)
            else it
            for it in self.assignments
        ]
        self._log = self._events(changes(binding, stored, None))

    def apply(self, keys: Keys) -> Effects:
        created: list[Any]
        if self._insert.select is None:
            created = [self.binding.database.execute(self._insert).scalar() for _ in keys]
        else:
            # Both databases return the rows in the order in which they were inserted.
            created = self._run(self._insert, keys).scalars().all()
        if len(created) != len(keys) or None in created:
            if len(keys) > 1:
                raise Entangled
            raise Rejected({keys[0]: "the database ignored the new record, or gave it no key"})
        self._record(created)
        return self._conclude(created, keys)


class Update(Action):
    event = "updated"
    changes_source = True

    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source)
        self._assign_input()
        values = {each.field.column: each.value for each in self.assignments}
        self._log = self._events(changes(binding, self.assignments, source))
        self._update = update(source.resource.table).where(source.chosen).values(values)
        # Fetching the changed keys is slower, so it waits until a count has come out short.
        self._by_key = False

    def apply(self, keys: Keys) -> Effects:
        self._record(keys)
        if self._by_key:
            changed = set(self._run(self._update.returning(self.source.key_value), keys).scalars())
            if ignored := [key for key in keys if key not in changed]:
                raise Rejected(dict.fromkeys(ignored, _IGNORED))
        elif self._run(self._update, keys).rowcount < len(keys):
            self._by_key = True
            raise Rejected({})  # Nobody is blamed yet, so the whole batch is tried again.
        return self._conclude(keys, keys)


class Transition(Update):
    event = "transitioned"

    def _assign_input(self) -> None:
        resource, name = self.source.resource, self.stage.spec.transition or ""
        if (transition := resource.spec.transitions.get(name)) is None:
            raise AlreadyReported
        where = ("resources", resource.name, "transitions", name)
        self._assign(where, resource.spec.state_field, transition.to)
        self._refusal = (
            f'{name} needs {resource.spec.state_field} {" or ".join(transition.sources)}'
        )
        with self.binding.problems.at(*where):
            state = self.source.term(resource.spec.state_field)
            assert state.field and state.raw is not None
            algebra = Algebra(self.binding.dialect, self.binding.occasion)
            states = [coerce(each, state.field, algebra.zone) for each in transition.sources]
            allowed = algebra.among(state, [*map(algebra.constant, states)])
            query = select(self.source.key_value, cast(state.raw, Text))
            self._refused = query.where(self.source.chosen, negated(allowed))

    def apply(self, keys: Keys) -> Effects:
        if refused := self._run(self._refused, keys).all():
            raise Rejected(
                {key: f"{self._refusal}, and it is {state or 'empty'}" for key, state in refused}
            )
        return super().apply(keys)


class Delete(Action):
    event = "deleted"
    changes_source = True
    removes = True

    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source)
        # The event holds none of the record's values, since deleting is meant to be rid of them.
        self._log = self._events({})

    def apply(self, keys: Keys) -> Effects:
        effects = self._conclude(keys, keys)
        self._record(keys)
        self._delete(keys)
        return effects


class Notify(Action):
    event = "notified"

    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source)
        self._notices.insert(0, Notice(binding, stage.where, stage.spec, source))
        self._log = self._events(
            {"channels": stage.spec.channels} | ({"tag": stage.tag} if stage.tag else {})
        )

    def apply(self, keys: Keys) -> Effects:
        effects = self._conclude(keys, keys)
        self._record(keys)
        return effects


class StartWorkflow(Action):
    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source)
        resource = source.resource
        names = [*resource.names.values(), *resource.lookups] if resource.table_name else []
        self._input: dict[str, Any] = {name: RecordField(name) for name in names}
        for name, value in stage.spec.input.items():
            with binding.problems.at(*stage.where, "input", name):
                if isinstance(value := binding.occasion.resolve(value), RecordField):
                    source.raw(value.name)
                self._input[name] = value
        fields = [each.name for each in self._input.values() if isinstance(each, RecordField)]
        self._reader = Reader(binding, source, fields)

    def apply(self, keys: Keys) -> Effects:
        binding, reader = self.binding, self._reader
        items, unfit = [], {}
        for key, values in reader.read(keys).items():
            record = {
                name: present(value, field, binding.occasion.zone)
                for name, value, field in zip(reader.names, values, reader.fields, strict=True)
            }
            text = to_json(
                {
                    name: record[value.name] if isinstance(value, RecordField) else value
                    for name, value in self._input.items()
                }
            )
            if len(text.encode()) > MAX_INPUT:
                unfit[key] = f"the record is over {MAX_INPUT // 1024} KiB, a workflow's limit"
            else:
                # Here it fails one record. In the outbox it could never be handed over.
                try:
                    parse(text, "the record")
                except InvalidInput as error:
                    unfit[key] = str(error)
            items.append((self.stage.spec.workflow or "", str(key), self._job_id(key), text))
        if unfit:
            raise Rejected(unfit)
        post(binding.database, binding.domain, binding.schedule, "workflow", items)
        return self._conclude(keys, keys)

    def fit(self, keys: Keys) -> Keys:
        return self._reader.fit(keys)

    def _job_id(self, key: Key) -> str:
        slot = self.binding.occasion.slot.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        start = f"workflow:{self.binding.schedule}:{slot}:"
        end = f"{self.stage.tag}:{key}" if self.stage.tag else str(key)
        if len(start + end) > MAX_ID or not end.isprintable():
            end = hashlib.sha256(end.encode()).hexdigest()
        return start + end
