"""Fields that are read as dates and hold something else."""

from collections.abc import Sequence

from sqlalchemy import Text, case, cast, select

from outpost.domains.fields import Key, Sql, Term
from outpost.domains.resources import Row


def misspelled_dates(
    row: Row, dates: list[tuple[Sql, Term]], keys: Sequence[Key]
) -> dict[Key, str]:
    """For each of these records, the cause. A date comes with the condition for it to be wrong."""
    if not keys:
        return {}
    assert row.catalog.database
    values = (case((wrong, cast(date.raw, Text))) for wrong, date in dates)
    query = select(row.key_value, *values).where(row.chosen)
    causes = dict.fromkeys(keys, "a date could not be read")
    for key, *found in row.catalog.database.execute(query, keys).all():
        for (_, date), value in zip(dates, found, strict=True):
            if value is not None and date.field:
                name = date.field.column
                causes[key] = f"{name} is {value!r:.60}, not an ISO date such as 2026-03-31"
                break
    return causes
