"""A nightly audit, and a morning job that finishes it if the night's did not.

Both use one run id and one input for the day. So at 07:00 a finished audit is skipped, and a
failed one continues from the task that failed.
"""

from datetime import datetime

from outpost import Cron, Retry, Schedule

ZONE = "Europe/Paris"


def run_of(slot: datetime) -> str:
    return f"audit-{slot.date()}"


def input_of(slot: datetime) -> dict[str, str]:
    return {"day": slot.date().isoformat(), "path": "."}


schedules = [
    Schedule(
        name="nightly-audit",
        description="Check that every Python file compiles, and write the day's report",
        when=Cron("0 2 * * *", time_zone=ZONE, skipped_time="shift"),
        handler="audit",
        run_id=run_of,
        input=input_of,
        max_late_ms=4 * 3600 * 1000,
        retry=Retry(attempts=2, delay=300),
    ),
    Schedule(
        name="morning-resume",
        description="Finish the night's audit, if it did not finish",
        when=Cron("0 7 * * *", time_zone=ZONE),
        handler="audit",
        run_id=run_of,
        input=input_of,
    ),
]
