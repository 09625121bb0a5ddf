"""A notification: from records to messages in the outbox."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any

from sqlalchemy import case, select

from outpost.domains import ledger
from outpost.domains.binding import Binding, Effects, Reader, Rejected
from outpost.domains.channels import Channel, open_channel
from outpost.domains.compiler import Compiler
from outpost.domains.fields import Key
from outpost.domains.misspellings import misspelled_dates
from outpost.domains.outbox import post
from outpost.domains.people import People, Person
from outpost.domains.problems import Where
from outpost.domains.resources import Row
from outpost.domains.specs import ActionSpec, NotificationSpec, StandaloneSpec
from outpost.domains.template import Columns, Template, one_line
from outpost.domains.values import display, to_json

Target = tuple[str, str | None]
_CHUNK = 5000


class Notice:
    """Fields come from `record`, and failing that from `source`, which it was created from."""

    def __init__(
        self,
        binding: Binding,
        where: Where,
        spec: NotificationSpec | ActionSpec,
        record: Row,
        source: Row | None = None,
    ) -> None:
        self._binding = binding
        self._spec = spec
        self._name = ".".join(map(str, where))
        self._required = isinstance(spec, ActionSpec)
        self._subject = Template(spec.template.subject if spec.template else "")
        self._body = Template(spec.template.body if spec.template else "")
        self._readers = self._bind_fields(where, record, source)
        self._when = None
        if isinstance(spec, StandaloneSpec) and spec.when:
            with binding.problems.at(*where, "when"):
                compiler = Compiler(record, binding.occasion)
                may, must = (compiler.compile(spec.when, guess) for guess in (True, False))
                certain = case((must, 1), else_=0)
                self._when = select(record.key_value, certain).where(record.chosen, may)
                self._causes = partial(misspelled_dates, record, [*compiler.dates.values()])
        people = binding.domain.spec.people
        self._personal = [name for name in spec.channels if people and name in people.addresses]
        self._shared = [
            (name, None) for name in dict.fromkeys(spec.channels) if name not in self._personal
        ]
        self._people = People(binding) if self._personal else None
        self._channels: dict[str, Channel] = {}
        for name in spec.channels:
            if name in binding.domain.spec.channels:
                with binding.setting("channels", name):
                    self._channels[name] = open_channel(binding.domain, name)
                    self._channels[name].check_addressing(name in self._personal)

    def _bind_fields(self, where: Where, record: Row, source: Row | None) -> list[Reader]:
        field = self._spec.recipients.field
        names: dict[Row, list[str]] = {row: [] for row in (record, source) if row}
        for at, used in (
            (("template", "subject"), self._subject.fields),
            (("template", "body"), self._body.fields),
            (("recipients", "field"), [field] if field else []),
        ):
            for name in used:
                with self._binding.problems.at(*where, *at):
                    row = next((row for row in names if row.resource.has(name)), record)
                    row.raw(name)
                    names[row].append(name)
        return [Reader(self._binding, row, each) for row, each in names.items()]

    def post(self, keys: Sequence[Key], source_keys: Sequence[Key]) -> Effects:
        """`source_keys` runs parallel to `keys`."""
        pairs = list(zip(keys, source_keys, strict=True))
        if self._when is not None:
            found = self._binding.database.execute(self._when, keys).all()
            matching = {row[0]: row[1] for row in found}
            if causes := self._causes([key for key in matching if not matching[key]]):
                raise Rejected({origin: causes[key] for key, origin in pairs if key in causes})
            pairs = [pair for pair in pairs if pair[0] in matching]
        effects = Effects()
        columns = self._read(pairs)
        rows = self._rows(columns, self._targets(pairs, columns, effects))
        while chunk := list(islice(rows, _CHUNK)):
            if self._spec.batched:
                names = ("schedule", "run_id", "message", "sections")
                connection = self._binding.database.connection
                self._binding.dialect.insert_rows(connection, ledger.lines.name, names, chunk)
            else:
                post(
                    self._binding.database,
                    self._binding.domain,
                    self._binding.schedule,
                    "message",
                    chunk,
                )
        return effects

    def _read(self, pairs: list[tuple[Key, Key]]) -> Columns:
        zone = self._binding.occasion.zone
        columns = {}
        for position, reader in enumerate(self._readers):
            keys = [pair[position] for pair in pairs]
            found = reader.read(keys)
            if gone := [pair[1] for pair in pairs if pair[position] not in found]:
                raise Rejected(dict.fromkeys(gone, "the record is gone"))
            rows = [found[key] for key in keys]
            for n, (name, field) in enumerate(zip(reader.names, reader.fields, strict=True)):
                columns[name] = [display(row[n], field, zone) for row in rows]
        return columns

    def _targets(
        self, pairs: list[tuple[Key, Key]], columns: Columns, effects: Effects
    ) -> list[list[Target]]:
        """For each record, each channel and address once."""
        if self._people is None:
            return [[*self._shared]] * len(pairs)
        recipients, noun = self._spec.recipients, self._people.resource
        common: dict[str, Target] = {}
        gaps = []
        for role in recipients.roles:
            if not (holders := self._people.with_role(role)):
                gaps.append(f'no {noun} has the role "{role}"')
            for person in holders:
                common |= self._addresses(person, gaps)
        named = columns[recipients.field] if recipients.field else [""] * len(pairs)
        people = self._people.with_keys(filter(None, set(named)))
        reach: dict[str, list[Target]] = {}
        reasons = {}
        for key in dict.fromkeys(named):
            own: list[str] = []
            found = self._addresses(people[key], own) if key in people else {}
            if key and key not in people:
                own.append(f"no {noun} has the key {key:.80}")
            reach[key] = [*(found | common).values(), *self._shared]
            if not reach[key]:
                empty = [f"{recipients.field} is empty"] if recipients.field and not key else []
                reasons[key] = "; ".join([*empty, *own, *gaps][:4])
                own = [f"a notification reaches nobody: {reasons[key]}"]
            effects.warnings |= dict.fromkeys([*own, *gaps])
        if reasons and self._required:
            raise Rejected(
                {
                    pair[1]: f"the message reaches nobody: {reasons[key]}"
                    for pair, key in zip(pairs, named, strict=True)
                    if key in reasons
                }
            )
        return [reach[key] for key in named]

    def _addresses(self, person: Person, gaps: list[str]) -> dict[str, Target]:
        assert self._people
        found: dict[str, Target] = {}
        for name in self._personal:
            address = person.addresses[name]
            if address and self._channels[name].accepts(address):
                found[f"{name} {address.lower()}"] = (name, address)
            else:
                lack = (
                    f"an unusable {name} address, {address!r:.80}"
                    if address
                    else f"no {name} address"
                )
                gaps.append(f"{self._people.resource} {person.key:.80} has {lack}")
        return found

    def _rows(self, columns: Columns, targets: list[list[Target]]) -> Iterator[Any]:
        """Rows of the outbox, or of the batched lines."""
        schedule, run_id = self._binding.schedule, self._binding.run_id
        label = cache(lambda target: to_json([self._name, *target]))
        place = {name: n for n, name in enumerate(self._channels)}
        versions = [self._render(each, columns, len(targets)) for each in self._channels.values()]
        records = zip(targets, zip(*versions, strict=True), strict=True)
        if self._spec.batched:
            return (
                (schedule, run_id, label(target), texts[place[target[0]]])
                for reached, texts in records
                for target in reached
            )
        return (
            target + texts[place[target[0]]] for reached, texts in records for target in reached
        )

    def _render(self, channel: Channel, columns: Columns, count: int) -> Iterator[Any]:
        """Each record's subject and body, or for a batched message their sections as JSON."""
        safe = {name: channel.defuse(values) for name, values in columns.items()}
        if self._spec.batched:
            subjects, bodies = self._subject.sections(safe, count), self._body.sections(safe, count)
            return map(to_json, zip(subjects, bodies, strict=True))
        lines = map(one_line, self._subject.texts(safe, count))
        return zip(lines, self._body.texts(safe, count), strict=True)
