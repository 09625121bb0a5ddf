"""Dates, instants and offsets, as people write them in a domain file."""

import calendar
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from outpost.model.errors import InvalidInput

_DATES = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCK = re.compile(
    r"(?:t|,? (?:at )?)(\d\d?)(?=:| ?[ap]m)(:[\d:.]+)? ?([ap]m)? ?(z|utc|[+-][\d:]+)?$"
)
# Months, days and seconds in one of each unit.
_UNITS = {
    **dict.fromkeys(("y", "yr", "year"), (12, 0, 0)),
    **dict.fromkeys(("mo", "month"), (1, 0, 0)),
    **dict.fromkeys(("w", "wk", "week"), (0, 7, 0)),
    **dict.fromkeys(("d", "day"), (0, 1, 0)),
    **dict.fromkeys(("h", "hr", "hour"), (0, 0, 3600)),
    **dict.fromkeys(("m", "min", "minute"), (0, 0, 60)),
    **dict.fromkeys(("s", "sec", "second"), (0, 0, 1)),
}
_OFFSET = re.compile(r"([+-]?) ?(\d{1,9}) ?([a-z]+?)s?(?: (before|earlier|after|later))?")
MAX_DAYS = 36_500


def parse_moment(text: str) -> date:
    """A date, or a datetime that is naive unless the text has an offset."""
    spelled = " ".join(text[:100].lower().split())
    with suppress(ValueError):
        return date.fromisoformat(spelled)
    clock = _CLOCK.search(spelled)
    day = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", spelled[: clock.start()] if clock else spelled)
    readings: set[date] = set()
    for form in _DATES:
        with suppress(ValueError):
            words = re.sub(r"[-/., ]+", " ", day).replace("sept ", "sep ")
            found = datetime.strptime(words, form).replace(tzinfo=UTC).date()
            readings.add(datetime.combine(found, _time(clock)) if clock else found)
    if len(readings) == 1:
        return readings.pop()
    cause = "could be day first or month first" if readings else "is not a date"
    raise InvalidInput(f'"{text:.60}" {cause}. Write it like 2026-03-31 or 2026-03-31T06:00')


def _time(clock: re.Match[str]) -> time:
    hour = int(clock[1]) % 12 + (12 if clock[3] == "pm" else 0) if clock[3] else int(clock[1])
    offset = "Z" if clock[4] in ("z", "utc") else clock[4] or ""
    return time.fromisoformat(f"{hour:02}{clock[2] or ':00'}{offset}")


def as_instant(moment: date, zone: tzinfo) -> datetime:
    """In UTC. A date is its midnight in `zone`, where a naive time is read too."""
    instant = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    try:
        return instant.replace(tzinfo=instant.tzinfo or zone).astimezone(UTC)
    except OverflowError:
        raise InvalidInput(f"{moment} is outside the years 1-9999 in UTC") from None


def as_day(moment: date, zone: tzinfo) -> date:
    if not isinstance(moment, datetime):
        return moment
    return as_instant(moment, zone).astimezone(zone).date()


@dataclass(frozen=True)
class Offset:
    """Months and days move the local date and keep the time of day. Seconds are elapsed time."""

    months: int = 0
    days: int = 0
    seconds: int = 0

    def __neg__(self) -> "Offset":
        return Offset(-self.months, -self.days, -self.seconds)

    def after(self, instant: datetime, zone: tzinfo) -> datetime:
        if self.months or self.days:
            local = instant.astimezone(zone)
            year, month = divmod(local.year * 12 + local.month - 1 + self.months, 12)
            day = min(local.day, calendar.monthrange(year, month + 1)[1])
            instant = local.replace(year, month + 1, day) + timedelta(self.days)
        return instant.astimezone(UTC) + timedelta(seconds=self.seconds)


def parse_offset(text: str) -> Offset:
    spelled = " ".join(text.lower().replace("−", "-").replace("–", "-").split())
    match = _OFFSET.fullmatch("0 days" if spelled == "0" else spelled)
    if not match or match[3] not in _UNITS or (match[1] and match[4]):
        raise InvalidInput(
            f'"{text:.60}" is not an offset. Write a whole number and a unit, '
            'such as "-90 days", "2 weeks before" or "4 hours"'
        )
    offset = Offset(*(int(match[2]) * part for part in _UNITS[match[3]]))
    if offset.months * 30 + offset.days + offset.seconds / 86_400 > MAX_DAYS:
        raise InvalidInput(f'"{text:.60}" is more than 100 years. Use a shorter offset')
    return -offset if match[1] == "-" or match[4] in ("before", "earlier") else offset
