"""The grammar of calendar phrases, such as "monthly on last at 23:00"."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from outpost.triggers.days import LONGEST_MONTHS, YearPattern
from outpost.triggers.english import MONTHS, WEEKDAYS, clock, on_weekdays, ordinal, series
from outpost.triggers.trigger import TriggerError

_PERIODS = {
    "daily": "daily|every day",
    "weekly": "weekly|every week",
    "monthly": "monthly|every month",
    "quarterly": "quarterly|every quarter",
    "yearly": "yearly|annually|every year",
    "twice": "twice (?:yearly|a year)",
}
_PHRASE = re.compile(
    "(?:" + "|".join(f"(?P<{name}>{words})" for name, words in _PERIODS.items()) + r")(?: on .+)?"
)
_TIME = re.compile(r"(?P<hour>\d{1,2})(?::(?P<minute>\d\d))? ?(?:(?P<half>[ap])\.?m\.?)?", re.ASCII)
_NAMED_TIMES = {"midnight": 0, "noon": 720}
_WEEKDAY_GROUPS = {"weekday": range(1, 6), "weekend": (6, 0)}
_QUARTER_MONTHS = (1, 4, 7, 10)
_LAST = 31  # Clamped to each month's length, the 31st is its last day.


class PhraseDays(NamedTuple):
    text: str  # Canonical: the same for every spelling.
    english: str
    pattern: YearPattern


def normalize(text: str) -> str:
    return " ".join(text.lower().replace(",", ", ").split()).replace(" ,", ",")


def split_times(phrase: str) -> tuple[str, tuple[int, ...]]:
    """A normalized phrase without its "at ..." clause, and the minutes of the day that names."""
    match = re.search(r" at(?![a-z]) ?(.*?)(?= on |$)", phrase)
    if match is None:
        return phrase, (0,)
    return phrase[: match.start()] + phrase[match.end() :], parse_times(match[1])


def parse_times(text: str) -> tuple[int, ...]:
    return tuple(sorted({_minute_of_day(item) for item in _items(text)}))


def spell_times(times: Iterable[int]) -> str:
    return ", ".join(map(clock, times))


def _items(text: str) -> list[str]:
    return re.split(r",? and |, ", text)


def _minute_of_day(text: str) -> int:
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    match = _TIME.fullmatch(text.replace(" :", ":").replace(": ", ":"))
    # A bare "6" is refused, since it could mean the morning or the evening.
    if match and (match["minute"] or match["half"]):
        hour, minute = int(match["hour"]), int(match["minute"] or 0)
        if minute < 60 and not match["half"] and hour < 24:
            return hour * 60 + minute
        if minute < 60 and match["half"] and 1 <= hour <= 12:
            return (hour % 12 + 12 * (match["half"] == "p")) * 60 + minute
    raise TriggerError(
        f'time "{text}" is not a time of day: write 00:00 to 23:59, or a time such as 6am'
    )


@lru_cache(maxsize=1024)
def parse_days(text: str) -> PhraseDays:
    """The days that a normalized phrase selects, once its times are split off."""
    match = _PHRASE.fullmatch(text)
    if match is None:
        names = text.removeprefix("every ").removeprefix("on ")
        if _weekdays_named(_items(names)[0]):
            return _weekly(names)
        raise TriggerError(
            'the rule is not understood: write cron text such as "0 6 * * *", an ISO timestamp, '
            'or a phrase such as "every 30m", "every 90 days", "daily at 06:00", '
            '"weekly on Monday at 08:00", "monthly on last" or "yearly on Mar 31"'
        )
    period, on = match.lastgroup, text.partition(" on ")[2]
    if period == "daily":
        return _weekly(on or "sun-sat")
    if period == "weekly":
        return _weekly(on or "sun")
    if period in ("monthly", "quarterly"):
        return _monthly(period, on or "1")
    dates = sorted({_date(item) for item in _items(on or "jan 1")})
    if period == "twice" and len(dates) != 2:
        raise TriggerError(
            '"twice yearly" needs two different dates: write "twice yearly on Jan 15, Jul 15"'
        )
    return _yearly(dates)


def _named(word: str, names: tuple[str, ...]) -> int | None:
    """The index of the name that starts with `word`, which has three letters or more."""
    word = word.removesuffix(".")
    for index, name in enumerate(names):
        if len(word) >= 3 and name.lower().startswith(word):
            return index
    return None


def _weekdays_named(item: str) -> list[int]:
    if item.removesuffix("s") in _WEEKDAY_GROUPS:
        return list(_WEEKDAY_GROUPS[item.removesuffix("s")])
    words = re.split(" ?- ?| to ", item, maxsplit=1)
    first, last = (_named(word.removesuffix("s"), WEEKDAYS) for word in (words[0], words[-1]))
    if first is None or last is None:
        return []
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _weekly(text: str) -> PhraseDays:
    weekdays: set[int] = set()
    for item in _items(text):
        if not (named := _weekdays_named(item)):
            raise TriggerError(f'day "{item}" is unknown: write a name such as Mon or Monday')
        weekdays.update(named)
    pattern = YearPattern(((m, d) for m in range(1, 13) for d in range(1, 32)), weekdays)
    if len(weekdays) == 7:
        return PhraseDays("daily", "every day", pattern)
    names = ", ".join(WEEKDAYS[weekday][:3] for weekday in sorted(weekdays))
    return PhraseDays(f"weekly on {names}", on_weekdays(weekdays), pattern)


def _day_of_month(text: str) -> int:
    match = re.fullmatch(r"(?:the )?(?:(last)|(first)|([0-9]{1,2})(?:st|nd|rd|th)?)(?: day)?", text)
    day = 0 if match is None else _LAST if match[1] else 1 if match[2] else int(match[3])
    if not 1 <= day <= 31:
        raise TriggerError(f'day "{text}" is not a day of the month: write 1st to 31st, or last')
    return day


def _monthly(period: str, text: str) -> PhraseDays:
    days = sorted({_day_of_month(item) for item in _items(text)})
    months = _QUARTER_MONTHS if period == "quarterly" else range(1, 13)
    names = ["last" if day == _LAST else ordinal(day) for day in days]
    english = f"on the {series(names)}{' day' * (_LAST in days)} of "
    if period == "quarterly":
        english += series(MONTHS[month - 1] for month in months)
    else:
        english += "every month"
        if {29, 30} & set(days):
            english += ", or on the last day of a shorter month"
    pattern = YearPattern(((month, day) for month in months for day in days), clamp=True)
    return PhraseDays(f"{period} on {', '.join(names)}", english, pattern)


def _date(text: str) -> tuple[int, int]:
    for shape in (
        r"(?P<month>[a-z]+\.?) ?(?P<day>\d\w*)",
        r"(?:the )?(?P<day>\d+(?:st|nd|rd|th)?) ?(?:of )?(?P<month>[a-z]+\.?)",
    ):
        match = re.fullmatch(shape, text)
        if match and (index := _named(match["month"], MONTHS)) is not None:
            day, longest = _day_of_month(match["day"]), LONGEST_MONTHS[index]
            if day > longest:
                raise TriggerError(
                    f'date "{text}" does not exist: {MONTHS[index]} has at most {longest} days'
                )
            return index + 1, day
    raise TriggerError(f'date "{text}" is not understood: write a month and a day, such as Mar 31')


def _yearly(dates: list[tuple[int, int]]) -> PhraseDays:
    text = ", ".join(f"{MONTHS[month - 1][:3]} {day}" for month, day in dates)
    english = f"on {series(f'{day} {MONTHS[month - 1]}' for month, day in dates)} every year"
    if (2, 29) in dates:
        english += ", with 28 February standing in outside leap years"
    return PhraseDays(f"yearly on {text}", english, YearPattern(dates, clamp=True))
