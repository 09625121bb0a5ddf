"""Names, numbers and lists as English writes them."""

from collections.abc import Callable, Iterable, Sequence

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


def clock(minute_of_day: int) -> str:
    return f"{minute_of_day // 60:02}:{minute_of_day % 60:02}"


def ordinal(number: int) -> str:
    if 11 <= number % 100 <= 13:
        return f"{number}th"
    return str(number) + {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")


def quantity(number: float, unit: str) -> str:
    return f"{number} {unit}" if number == 1 else f"{number} {unit}s"


def series(items: Iterable[str], conjunction: str = "and") -> str:
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def runs(values: Sequence[int], shortest: int = 3) -> list[tuple[int, int]]:
    """Sorted values as (first, last) pairs. A run under `shortest` values stays single values."""
    groups: list[list[int]] = []
    for value in values:
        if groups and groups[-1][-1] == value - 1:
            groups[-1].append(value)
        else:
            groups.append([value])
    pairs = []
    for group in groups:
        pairs += [(group[0], group[-1])] if len(group) >= shortest else [(v, v) for v in group]
    return pairs


def spans(values: Sequence[int], name: Callable[[int], str]) -> str:
    """Such as "1 to 5, 9 and 12"."""
    return series(
        name(low) if low == high else f"{name(low)} to {name(high)}" for low, high in runs(values)
    )


def weekday_names(weekdays: Iterable[int]) -> list[str]:
    """The names of cron's weekday numbers, with Sunday last."""
    return [WEEKDAYS[weekday] for weekday in sorted(weekdays, key=lambda weekday: weekday or 7)]


def on_weekdays(weekdays: Iterable[int]) -> str:
    names = weekday_names(weekdays)
    if names == list(WEEKDAYS[1:6]):
        return "on weekdays"
    return "on " + series(f"{name}s" for name in names)
