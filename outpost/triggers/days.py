"""The local dates on which a rule fires. A day is its `date.toordinal()`."""

from collections.abc import Iterable
from datetime import MAXYEAR, MINYEAR, date
from itertools import accumulate
from typing import Protocol

LAST_DAY = date.max.toordinal()
LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_SHORTEST_MONTHS = (31, 28, *LONGEST_MONTHS[2:])

# The calendar repeats every 400 years, and has 14 kinds of year: common or leap, starting on each
# day of the week. An ordinal modulo 7 is the weekday as cron counts it, from Sunday.
_CYCLE_DAYS = 146_097
_STARTS = [date(year, 1, 1).toordinal() for year in range(1, 402)]
_KINDS = [7 * (_STARTS[i + 1] - _STARTS[i] - 365) + _STARTS[i] % 7 for i in range(400)]
_EVERY_SEVENTH_BIT = sum(1 << day for day in range(0, 378, 7))
_ALL_WEEKDAYS = range(7)


class Days(Protocol):
    """A set of days. `year` is that of `day` or of the day the search has just stepped from."""

    def first_from(self, day: int, year: int) -> int | None:
        """The first member at or after `day`."""

    def last_until(self, day: int, year: int) -> int | None:
        """The last member at or before `day`."""

    def count(self, first: int, last: int) -> int:
        """How many members lie in [first, last], which is not empty."""


class YearPattern:
    """Days chosen by date and weekday, as one bit for each day of each kind of year.

    A search therefore costs one step a year, however sparse the rule is.
    """

    __slots__ = ("_masks",)

    def __init__(
        self,
        dates: Iterable[tuple[int, int]],
        weekdays: Iterable[int] = _ALL_WEEKDAYS,
        *,
        or_weekdays_in: Iterable[int] | None = None,
        clamp: bool = False,
    ) -> None:
        """Select the (month, day) `dates` that fall on one of `weekdays`.

        With `or_weekdays_in`, select all the dates, and the weekdays of those months as well.
        With `clamp`, a date that its month lacks becomes that month's last day.
        """
        dates, months = list(dates), list(or_weekdays_in or ())
        weekly = sum(1 << weekday for weekday in set(weekdays)) * _EVERY_SEVENTH_BIT
        masks = []
        for lengths in (_SHORTEST_MONTHS, LONGEST_MONTHS):
            starts = [0, *accumulate(lengths)]
            dated = 0
            for month, day in dates:
                if clamp or day <= lengths[month - 1]:
                    dated |= 1 << starts[month - 1] + min(day, lengths[month - 1]) - 1
            whole_months = sum((1 << starts[month]) - (1 << starts[month - 1]) for month in months)
            for first_weekday in range(7):
                on_weekday = weekly >> first_weekday
                masks.append(dated | on_weekday & whole_months if months else dated & on_weekday)
        self._masks = tuple(masks)

    def __bool__(self) -> bool:
        return any(self._masks)

    def first_from(self, day: int, year: int) -> int | None:
        while year <= MAXYEAR:
            cycle, index = divmod(year - 1, 400)
            start = cycle * _CYCLE_DAYS + _STARTS[index]
            if day < start:
                day = start
            if rest := self._masks[_KINDS[index]] >> day - start:
                return day if rest & 1 else day + (rest & -rest).bit_length() - 1
            year += 1
        return None

    def last_until(self, day: int, year: int) -> int | None:
        while year >= MINYEAR:
            cycle, index = divmod(year - 1, 400)
            start = cycle * _CYCLE_DAYS + _STARTS[index]
            rest = self._masks[_KINDS[index]]
            if day - start < 366:
                rest &= (1 << day - start + 1) - 1
            if rest:
                return start + rest.bit_length() - 1
            year -= 1
        return None

    def count(self, first: int, last: int) -> int:
        total = 0
        for year in range(date.fromordinal(first).year, date.fromordinal(last).year + 1):
            cycle, index = divmod(year - 1, 400)
            start = cycle * _CYCLE_DAYS + _STARTS[index]
            mask = self._masks[_KINDS[index]]
            total += (mask >> max(first - start, 0)).bit_count()
            total -= (mask >> last - start + 1).bit_count()
        return total


class DayCycle:
    """Every `step`th day, beginning with `start`."""

    __slots__ = ("start", "step")

    def __init__(self, start: int, step: int) -> None:
        self.start = start
        self.step = step

    def first_from(self, day: int, year: int) -> int | None:
        found = max(self.start, day + (self.start - day) % self.step)
        return found if found <= LAST_DAY else None

    def last_until(self, day: int, year: int) -> int | None:
        return day - (day - self.start) % self.step if day >= self.start else None

    def count(self, first: int, last: int) -> int:
        if last < self.start:
            return 0
        return (last - self.start) // self.step - max((first - 1 - self.start) // self.step, -1)
