"""Exceptions as bounded text that is safe to store."""

import traceback
from pathlib import Path

from outpost.model.passwords import hide_passwords

MAX_ERROR = 1000
MAX_TRACEBACK = 8000
_PACKAGE = str(Path(__file__).parent.parent) + "/"


def summary(error: BaseException) -> str:
    try:
        # A group's own message, such as a TaskGroup's, does not say what went wrong.
        members = error.exceptions[:3] if isinstance(error, BaseExceptionGroup) else ()
        text = f"{error}: {'; '.join(map(summary, members))}" if members else str(error)
    except Exception:
        text = "(its message cannot be shown)"
    name = type(error).__name__
    return clean(f"{name}: {text}" if text else name, MAX_ERROR)


def details(error: BaseException) -> str:
    """The traceback from the first frame that is the user's. Empty if none is."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    if frames is None:
        return details(error.__cause__) if error.__cause__ else ""
    return clean("".join(traceback.format_exception(type(error), error, frames)), MAX_TRACEBACK)


def clean(text: str, limit: int) -> str:
    # Passwords go before the cut, which could leave half of one unrecognisable.
    text = hide_passwords(shorten(text, 100 * limit))
    return shorten(text, limit).encode(errors="backslashreplace").decode()


def shorten(text: str, limit: int = MAX_TRACEBACK) -> str:
    """Keeps both ends, where the cause usually is."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [...] {text[7 - limit // 2 :]}"
