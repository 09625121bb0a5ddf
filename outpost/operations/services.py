"""Talking to the services behind Apprise and ping URLs, which hold secrets."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from outpost.model.errors import OutpostError

_PING_TIMEOUT = 10.0
_MENTION = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#/\w])|\](?=\()")
_TALKATIVE = ("apprise", "urllib3", "requests", "oauthlib")


class Undelivered(OutpostError):
    """A message did not leave. It stays in its outbox."""


def is_mail(url: str) -> bool:
    return url.lower().startswith("mailto")


def defuse(text: str, url: str) -> str:
    """A zero-width space keeps text from becoming a mention, a tag or a link in a chat."""
    return text if is_mail(url) else _MENTION.sub("\\g<0>\u200b", text)


def open_service(url: str) -> Any:
    """Apprise's plugin for a URL. Contacts nothing."""
    import apprise

    with _listening(url) as complaints:
        # Or Apprise could send from a thread of its own, whose log lines would get out.
        plugin: Any = apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(async_mode=False))
    if plugin is None:
        cause = f": {complaints[-1]}" if complaints else ""
        raise Undelivered(f"Apprise cannot read the URL{cause}")
    if is_mail(url):
        plugin.notify_format = apprise.NotifyFormat.TEXT
    return plugin


def notify(plugin: Any, url: str, subject: str, body: str, kind: str = "info") -> None:
    """`kind` is info, success, warning or failure."""
    import apprise

    with _listening(url) as complaints:
        sender: Any = apprise.Apprise(plugin)
        if not sender.notify(body, subject, notify_type=kind, body_format="text"):
            raise Undelivered(complaints[-1] if complaints else "the service refused the message")


def ping(url: str) -> None:
    import requests  # type: ignore[import]

    with _listening(url):
        try:
            requests.get(url.strip(), timeout=_PING_TIMEOUT, stream=True).raise_for_status()
        except requests.HTTPError as error:
            raise Undelivered(f"the service answered {error.response.status_code}") from None
        except (OSError, ValueError) as error:
            raise Undelivered(f"the service was not reached ({type(error).__name__})") from None


class _Muffler(logging.Filter):
    """Keeps what libraries log in a sending thread out of the log, and leaves other threads be."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.local()

    def filter(self, record: logging.LogRecord) -> bool:
        sending = getattr(self.thread, "sending", None)
        if sending and record.name == "apprise" and record.levelno >= logging.WARNING:
            url, complaints = sending
            complaints.append(without_secrets(record.getMessage(), url))
        return not sending


_muffler = _Muffler()


@contextmanager
def _listening(url: str) -> Iterator[list[str]]:
    """Apprise gives its reasons only to its logger, at times with parts of the URL."""
    for name in [*logging.root.manager.loggerDict]:
        if name.startswith(_TALKATIVE):
            logging.getLogger(name).addFilter(_muffler)
    complaints: list[str] = []
    _muffler.thread.sending = (url, complaints)
    try:
        yield complaints
    finally:
        _muffler.thread.sending = None


def without_secrets(text: str, url: str) -> str:
    """Any part may be the secret: some services have their token where others have a host."""
    text = re.sub(r"\w+://\S+", "***", text)
    parts = re.split(r"[/:@?&=,#]", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)} - {""}, key=len, reverse=True):
        pattern = re.escape(part) if len(part) > 5 else rf"(?<!\w){re.escape(part)}(?!\w)"
        text = re.sub(pattern, "***", text, flags=re.IGNORECASE)
    return text
