"""What every trigger offers, and the checks on arguments that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

# The longest rule that lists every value of every cron field once has about 400 characters.
MAX_TEXT_LENGTH = 1000


class TriggerError(ValueError):
    """A rule or a time zone is invalid. The message says what to write instead."""


class Trigger(ABC):
    """A rule that yields slots. Immutable, hashable and equal by value.

    Every method takes aware datetimes in any zone, and raises `ValueError` for a naive one.
    Slots are returned in UTC and are whole milliseconds.
    """

    __slots__ = ("zone", "_hash")
    zone: ZoneInfo
    _hash: int

    @property
    def time_zone(self) -> str:
        """The name of `zone`, in which the rule is read and its slots are shown."""
        return self.zone.key

    @abstractmethod
    def next(self, after: datetime) -> datetime | None:
        """The first slot strictly after `after`, or None if there is none."""

    @abstractmethod
    def previous(self, at: datetime) -> datetime | None:
        """The latest slot at or before `at`, or None if there is none."""

    @abstractmethod
    def count(self, after: datetime, until: datetime) -> int:
        """How many slots lie in (after, until]. It does not visit them one by one."""

    def skipped_times(self, after: datetime, until: datetime) -> list[datetime]:
        """The wall-clock times (naive) that do not fire as clocks go forward in (after, until]."""
        require_aware(after, "after")
        require_aware(until, "until")
        return []

    def local_time(self, slot: datetime) -> datetime | None:
        """The wall-clock time (naive) that a slot stands for. None for a rule in elapsed time."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """The rule in English."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The stored form, which `trigger_from_json` reads. Equal triggers give equal dicts."""

    @abstractmethod
    def _arguments(self) -> tuple[Hashable, ...]:
        """Canonical arguments from which the constructor builds an equal trigger."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Trigger):
            return NotImplemented
        return type(self) is type(other) and self._arguments() == other._arguments()

    def __hash__(self) -> int:
        # Kept, since a scheduler looks a trigger up in several caches for every slot.
        try:
            return self._hash
        except AttributeError:
            object.__setattr__(self, "_hash", hash(self._arguments()))
            return self._hash

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._arguments()))})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments()

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a trigger is immutable: build a new one to change {name}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a trigger is immutable: {name} cannot be deleted")


# How constructors get past `Trigger.__setattr__`.
initialize = object.__setattr__


def require_aware(instant: object, field: str, error: type[ValueError] = TriggerError) -> datetime:
    if not isinstance(instant, datetime):
        raise error(f"{field} must be a datetime with a time zone, not {instant!r}")
    if instant.utcoffset() is None:
        raise error(
            f"{field} {instant.isoformat()} is naive: give it a time zone, "
            "such as tzinfo=datetime.UTC"
        )
    return instant


def require_text(text: str, field: str) -> None:
    if not isinstance(text, str):
        raise TriggerError(f"{field} must be text, not {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise TriggerError(
            f'{field} "{text[:30]}..." has {len(text):,} characters; '
            f"the limit is {MAX_TEXT_LENGTH:,}"
        )


@contextmanager
def located(text: str) -> Iterator[None]:
    """Add the whole rule to an error about a part of it, between the problem and the remedy."""
    try:
        yield
    except TriggerError as error:
        problem, colon, remedy = str(error).partition(": ")
        raise TriggerError(f'{problem} in "{" ".join(text.split())}"{colon}{remedy}') from None
