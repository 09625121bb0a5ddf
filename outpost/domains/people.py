"""Whom `recipients` resolves to."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Text, cast, select

from outpost.domains.binding import Binding, Reader
from outpost.domains.fields import Key
from outpost.domains.values import display


class Person(NamedTuple):
    key: str
    addresses: dict[str, str]


class People:
    def __init__(self, binding: Binding) -> None:
        spec = binding.domain.spec.people
        assert spec
        self.resource = spec.resource
        self._binding = binding
        self._row = row = binding.catalog.row(spec.resource)
        self._addresses: dict[str, str] = {}
        for channel, name in spec.addresses.items():
            with binding.problems.at("people", "addresses", channel):
                row.raw(name)
                self._addresses[channel] = name
        self._reader = Reader(binding, row, self._addresses.values())
        with binding.problems.at("people", "roles"):
            if spec.roles:
                self._roles = cast(row.raw(spec.roles)[0], Text)
        self._holders: dict[str, list[Person]] = {}

    def with_keys(self, keys: Iterable[str]) -> dict[str, Person]:
        if self._row.resource.key.stored == "integer":
            keys = (key for key in keys if re.fullmatch(r"-?[0-9]{1,19}", key))
        found = self._reader.read(list(keys))
        return {str(key): self._person(key, values) for key, values in found.items()}

    def with_role(self, role: str) -> list[Person]:
        """Read once a run. The list may be in text, JSON or an array, in any letter case."""
        if role not in self._holders:
            query = select(self._row.key_value, self._roles).select_from(self._row.table)
            if role.isascii():
                query = query.where(self._roles.icontains(role, autoescape=True))
            keys = [
                str(key)
                for key, roles in self._binding.database.execute(query.order_by(self._row.key))
                if role.casefold()
                in (each.strip(' \t\r\n"[]{}').casefold() for each in re.split("[,;]", roles or ""))
            ]
            self._holders[role] = list(self.with_keys(keys).values())
        return self._holders[role]

    def _person(self, key: Key, values: Sequence[Any]) -> Person:
        zone, reader = self._binding.occasion.zone, self._reader
        texts = {
            name: display(value, field, zone).strip()
            for name, value, field in zip(reader.names, values, reader.fields, strict=True)
        }
        return Person(str(key), {channel: texts[name] for channel, name in self._addresses.items()})
