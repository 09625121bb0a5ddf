"""Instants from rules. Nothing here reads a clock, and only the tz database is read from disk."""

from outpost.triggers.calendar import Calendar, EveryDays
from outpost.triggers.cron import Cron
from outpost.triggers.elapsed import Every, Once
from outpost.triggers.parsing import parse_trigger, trigger_from_json
from outpost.triggers.trigger import Trigger, TriggerError
from outpost.triggers.zones import load_zone

__all__ = [
    "Calendar",
    "Cron",
    "Every",
    "EveryDays",
    "Once",
    "Trigger",
    "TriggerError",
    "load_zone",
    "parse_trigger",
    "trigger_from_json",
]
