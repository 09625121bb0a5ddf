"""What may be a name, and the ids that are made from names."""

import difflib
import re
import secrets
from collections.abc import Iterable

from outpost.model.errors import InvalidInput
from outpost.model.instants import iso

DEFAULT_QUEUE = "outpost"
DEFAULT_DOMAIN = "default"
LOCAL_PREFIX = "local."
# The history that one-off jobs share. No schedule can have this name.
ONE_OFF = "(one-off)"

MAX_NAME = 128
MAX_ID = 256
_NAME = re.compile(r"[A-Za-z0-9._-]+")
_RESERVED = ("schedule:", "manual:")
_NEAR = 0.6
_MOST_EFFORT = 200_000  # pairs of characters


def check_name(name: object, field: str) -> str:
    """The name of a schedule, queue or domain."""
    text = check_text(name, field, MAX_NAME)
    if not _NAME.fullmatch(text):
        raise InvalidInput(f'{field} "{text}" may only hold letters, digits, ".", "_" and "-"')
    return text


def check_text(text: object, field: str, limit: int = MAX_ID) -> str:
    """One printable line: a run id, job id, handler name or key."""
    if not isinstance(text, str):
        raise InvalidInput(f"{field} must be text, not {type(text).__name__}")
    if not text.strip():
        raise InvalidInput(f"{field} must not be empty")
    if len(text) > limit:
        raise InvalidInput(
            f"{field} {text[:30]!r}... has {len(text):,} characters; the limit is {limit}"
        )
    if not text.isprintable():
        raise InvalidInput(f"{field} {text!r} holds a line break or another unprintable character")
    return text


def check_not_local(name: str) -> str:
    if name.startswith(LOCAL_PREFIX):
        raise InvalidInput(
            f'schedule name "{name}" starts with "{LOCAL_PREFIX}", which is kept for the jobs of '
            "`outpost local`: choose another"
        )
    return name


def check_one_off_id(job_id: object) -> str:
    text = check_text(job_id, "id")
    if text.startswith(_RESERVED):
        raise InvalidInput(f'id "{text}" starts with a prefix that schedules use: choose another')
    return text


def slot_job_id(name: str, slot: int) -> str:
    """The one place that spells a slot's RQ job id. RQ 2 forbids these characters."""
    return f"schedule:{name}:{iso(slot)}"


def manual_job_id(name: str, slot: int) -> str:
    return f"manual:{name}:{iso(slot)}:{secrets.token_hex(3)}"


def default_run_id(name: str, slot: int) -> str:
    return f"{name}:{iso(slot)}"


def schedule_of(job_id: str) -> str:
    """The name of the history that holds a job's entry."""
    return job_id.split(":")[1] if job_id.startswith(_RESERVED) else ONE_OFF


def abridged(line: str) -> str:
    """A line of an error, less the middle of a value in it that is too long to read."""
    if len(line) <= 4 * MAX_ID:
        return line
    return f"{line[:MAX_ID]}... ({len(line) - 2 * MAX_ID:,} more characters) ...{line[-MAX_ID:]}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a mistyped name, or nothing."""
    close = closest(name, known)
    return f'. Did you mean "{close}"?' if close else ""


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that is most like this one, if any is near. Quick however long they are."""
    if len(name) > MAX_ID:
        return None
    matcher = difflib.SequenceMatcher(b=name)

    def upper_bound(candidate: str) -> float:
        matcher.set_seq1(candidate)
        return matcher.quick_ratio() if matcher.real_quick_ratio() >= _NEAR else 0

    best, effort = (_NEAR, ""), 0
    # An exact comparison is slow, so the likeliest come first, and the rest may get none.
    for bound, candidate in sorted(((upper_bound(each), each) for each in known), reverse=True):
        if bound < best[0] or effort > _MOST_EFFORT:
            break
        matcher.set_seq1(candidate)
        best = max(best, (matcher.ratio(), candidate))
        effort += len(name) * len(candidate)
    return best[1] or None
