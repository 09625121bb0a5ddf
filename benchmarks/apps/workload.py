"""The same schedules for every contender."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

CHAIN_LENGTH = 100
ZONES = ("UTC", "Europe/Paris", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe")


def name_of(number: int) -> str:
    return f"tenant-{number:06}-report"


def daily(number: int, zone: str = "UTC") -> tuple[int, int]:
    """A minute and an hour: 1,200 different times a zone, none within an hour of now."""
    return number // 7 % 60, (_hour_in(zone) + 2 + number // 420 % 20) % 24


@cache
def _hour_in(zone: str) -> int:
    return datetime.now(ZoneInfo(zone)).hour
