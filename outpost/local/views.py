"""The text that `outpost local` prints for people."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo

from outpost.local.blueprints import Blueprint
from outpost.local.installer import Installation
from outpost.local.outputs import RUNS_KEPT
from outpost.local.results import JobStatus, RunResult
from outpost.model.entry import Entry

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


def printable(text: str) -> str:
    """A job's text must not move the cursor or recolour the terminal."""
    return text.translate(_CONTROLS).encode(errors="backslashreplace").decode()


def job_table(statuses: Sequence[JobStatus]) -> str:
    if not statuses:
        return "There are no local jobs. `outpost local create` adds one."
    rows = [("ID", "NAME", "KIND", "SCHEDULE", "STATE", "NEXT RUN", "LAST")]
    for status in statuses:
        job, last = status.job, status.history[0].status if status.history else "-"
        upcoming = _time(status.next_run, job.trigger.zone)
        rows.append((job.id, job.name, job.kind, job.schedule, status.state, upcoming, last))
    return _columns(rows)


def job_details(status: JobStatus) -> str:
    job = status.job
    timeouts = [f"script {job.script_timeout:g} s"] * bool(job.script)
    timeouts += [f"Codex {job.codex_timeout:g} s"] * bool(job.prompt)
    fields = {
        "Id": job.id,
        "Name": job.name,
        "Schedule": f"{job.schedule}: {job.trigger.describe()}",
        "State": status.state,
        "Claim": status.claim and status.claim.describe(),
        "Next run": status.next_run and _time(status.next_run, job.trigger.zone),
        "Runs left": job.repeat and f"{status.runs_left} of {job.repeat}",
        "Script": job.script,
        "Directory": job.cwd,
        "Blueprint": job.blueprint,
        "Model": job.model,
        "Effort": job.effort,
        "User config": job.inherit_user_config and "inherited",
        "Timeout": ", ".join(timeouts),
        "Not deleted": ", ".join(map(str, status.pending_output_deletes)),
    }
    parts = [_columns([(name, str(value)) for name, value in fields.items() if value])]
    if job.prompt:
        parts.append(f"Prompt:\n{job.prompt}")
    if status.history:
        rows = [_entry_row(entry, job.trigger.zone) for entry in status.history[:RUNS_KEPT]]
        parts.append(_columns([("SLOT", "ORIGIN", "STATUS", "TOOK", "REASON"), *rows]))
    return "\n\n".join(parts)


def result_line(result: RunResult) -> str:
    status = "would run" if result.status == "due" else result.status
    line = f"{_time(result.slot or datetime.now(UTC))}  {result.name}: {status}"
    line += f" ({result.reason})" if result.reason else ""
    return line + (f"  {result.output}" if result.output else "")


def blueprint_list(blueprints: Iterable[Blueprint]) -> str:
    parts = []
    for blueprint in blueprints:
        rows = [
            ("", slot.name, slot.description, f"[{slot.default or 'required'}]")
            for slot in blueprint.slots
        ]
        parts.append(f"{blueprint.name}: {blueprint.description}\n{_columns(rows)}")
    return "\n\n".join(parts)


def installation_report(done: Installation, executes: bool) -> str:
    if done.action == "remove" and not done.written:
        return f"This would remove the tick from {done.target}. Add --write to do it."
    if done.action == "remove":
        lines = [
            f"Removed the tick from {done.target}." if done.changed else "No tick is installed."
        ]
    else:
        verb = (
            "Installed in" if done.changed else "Already in" if done.written else "This would go in"
        )
        lines = [f"{verb} {done.target}:", "", done.content or ""]
        if not executes:
            lines.append("This tick is a dry run, and starts no job: add --execute.")
        if not done.written:
            lines.append("Nothing was changed: add --write to install it.")
    if done.backup:
        lines.append(f"The previous crontab is saved as {done.backup}.")
    return "\n".join(lines).rstrip()


def _entry_row(entry: Entry, zone: tzinfo) -> tuple[str, ...]:
    status = entry.status + (f" x{entry.count}" if entry.count > 1 else "")
    took = "-" if entry.duration is None else f"{entry.duration:.1f} s"
    return _time(entry.slot, zone), entry.origin, status, took, entry.reason or entry.error or ""


def _time(instant: datetime | None, zone: tzinfo | None = None) -> str:
    return f"{instant.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" if instant else "-"


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
