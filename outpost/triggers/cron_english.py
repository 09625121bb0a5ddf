"""A cron rule in English."""

from outpost.triggers.cron_fields import DAY, HOUR, MINUTE, MONTH, WEEKDAY, Values, step_of
from outpost.triggers.cron_rule import CronDays, CronRule
from outpost.triggers.days import LONGEST_MONTHS
from outpost.triggers.english import (
    MONTHS,
    clock,
    on_weekdays,
    ordinal,
    runs,
    series,
    spans,
    weekday_names,
)

_MOST_TIMES_LISTED = 6


def describe_rule(rule: CronRule) -> str:
    times, dates = _times(rule.minutes, rule.hours), _dates(rule.dates)
    if not dates and len(rule.minutes) * len(rule.hours) <= _MOST_TIMES_LISTED:
        dates = "every day"
    return f"{times} {dates}".rstrip()


def _cycle(values: Values, size: int) -> int | None:
    """The step, if it also spans the wrap into the next hour or day: */7 minutes does not."""
    step = step_of(values)
    return step if step and step * len(values) == size else None


def _times(minutes: Values, hours: Values) -> str:
    if len(minutes) * len(hours) <= _MOST_TIMES_LISTED:
        return "At " + series(clock(hour * 60 + minute) for hour in hours for minute in minutes)
    all_day = len(hours) == HOUR.size

    def stretches(pairs: list[tuple[int, int]]) -> str:
        return series(
            f"from {clock(first * 60 + minutes[0])} to {clock(last * 60 + minutes[-1])}"
            for first, last in pairs
        )

    hour_runs = runs(hours, shortest=1)
    if (step := _cycle(minutes, MINUTE.size)) and len(hour_runs) <= 3:
        every = "Every minute" if step == 1 else f"Every {step} minutes"
        return every if all_day and minutes[0] == 0 else f"{every} {stretches(hour_runs)}"
    if len(minutes) == 1 and (step := step_of(hours)) and not (all_day and minutes[0]):
        every = "Every hour" if step == 1 else f"Every {step} hours"
        return every if all_day else f"{every} {stretches([(hours[0], hours[-1])])}"
    if len(minutes) == MINUTE.size:
        past = "Every minute"
    else:
        past = f"At minute{'s' * (len(minutes) > 1)} {spans(minutes, str)}"
    if all_day:
        return f"{past} of every hour"
    return f"{past} of hour{'s' * (len(hours) > 1)} {spans(hours, str)}"


def _dates(dates: CronDays) -> str:
    all_months = len(dates.months) == MONTH.size
    months = series(MONTHS[month - 1] for month in dates.months)
    in_months = "" if all_months else f" in {months}"
    weekdays = on_weekdays(dates.weekdays) + in_months
    any_weekday = len(dates.weekdays) == WEEKDAY.size
    if len(dates.days) == DAY.size and any_weekday:
        return "" if all_months else f"every day{in_months}"
    no_date_exists = all(dates.days[0] > LONGEST_MONTHS[month - 1] for month in dates.months)
    if len(dates.days) == DAY.size or no_date_exists:
        return weekdays
    days = f"on {_days_of_month(dates.days)} of {'every month' if all_months else months}"
    if all_months and dates.days[0] > 28:
        days += " that has one"
    if dates.either:
        return f"{days}, and also {weekdays}"
    if any_weekday:
        return days
    return f"{days}, but only when that is a {series(weekday_names(dates.weekdays), 'or')}"


def _days_of_month(days: Values) -> str:
    if days == tuple(range(1, 32, 2)):
        return "each odd-numbered day"
    if days == tuple(range(2, 32, 2)):
        return "each even-numbered day"
    return f"the {spans(days, ordinal)}"
