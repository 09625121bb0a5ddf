"""What an alert says."""

from typing import NamedTuple

from outpost.model.entry import Entry
from outpost.model.instants import iso, to_ms


class Alert(NamedTuple):
    subject: str  # holds only the schedule's name, which has no special character
    body: str
    kind: str  # Apprise's


def compose(kind: str, entry: Entry, troubled: bool) -> Alert:
    """`troubled` is the schedule's present state, since an alert can arrive late."""
    name, slot = entry.schedule, iso(to_ms(entry.slot))
    if entry.count > 1:
        slot += f" to {iso(to_ms(entry.last_slot))}"
    if kind == "missed":
        what, level = f"missed {entry.count:,} slot{'s' * (entry.count > 1)}", "warning"
    elif kind == "failed":
        what, level = "partly failed" if entry.status == "partial" else "failed", "failure"
    else:
        what, level = "recovered", "success"
    fields = {
        "Slot": slot,
        "Job": entry.job_id,
        "Attempts": entry.attempts > 1 and entry.attempts,
        "Reason": entry.reason,
        "Error": entry.error,
    }
    lines = [f"Schedule {name} {what}.", "", *(f"{k}: {v}" for k, v in fields.items() if v), ""]
    if troubled == (kind == "recovered"):
        lines.append(f"Since then it has {'failed or missed again' if troubled else 'recovered'}.")
    lines.append(f"See: outpost log {name}")
    return Alert(f"[outpost] {name} {what}", "\n".join(lines), level)
