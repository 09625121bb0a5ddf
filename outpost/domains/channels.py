"""Where messages go: a file of JSON lines, or any service that Apprise knows."""

import fcntl
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from outpost.domains.destination import local_path
from outpost.domains.environment import expand
from outpost.domains.values import to_json
from outpost.model.errors import InvalidInput, OutpostError

_LINE = '{"id":%s,"channel":%s,"address":%s,"subject":%s,"body":%s}\n'
_PHONE = re.compile(r"\+?[\d ().-]{5,30}")
_MAILBOX = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+@[\w.-]+", re.ASCII)
# Apprise splits targets at spaces, commas, semicolons, slashes and brackets, after unquoting.
_HANDLE = re.compile(r"[\w@#+:.=!~-]+")
_MENTION = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#/\w])|\](?=\()")
# Apprise's patterns cut some valid addresses short, so the real one is put in after parsing.
_STAND_IN = "recipient@outpost.invalid"


class Undelivered(OutpostError):
    """A message did not leave. It stays in the outbox."""


class Message(NamedTuple):
    id: str
    channel: str
    address: str | None
    subject: str
    body: str


class FileChannel:
    batch = 5000

    def __init__(self, path: Path) -> None:
        self._path = path

    def accepts(self, address: str) -> bool:
        return True

    def defuse(self, value: str) -> str:
        return value

    def send(self, messages: Sequence[Message]) -> None:
        content = "".join([_LINE % tuple(map(to_json, message)) for message in messages])
        # Some readers also end a line at these, which JSON leaves bare.
        for character in "\x85\u2028\u2029":
            content = content.replace(character, f"\\u{ord(character):04x}")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                _drop_torn_line(file.fileno())
                file.write(content.encode())
                file.flush()
                fcntl.flock(file, fcntl.LOCK_UN)
                if self._path.is_file():
                    os.fsync(file.fileno())
        except OSError as error:
            raise Undelivered(f"cannot write {self._path}: {error.strerror}") from None


def _drop_torn_line(descriptor: int) -> None:
    """A writer that was killed may have left half a message, which is still in the outbox."""
    end = size = os.fstat(descriptor).st_size
    while end and b"\n" not in (block := os.pread(descriptor, min(end, 4096), max(end - 4096, 0))):
        end -= len(block)
    start = end and end - len(block) + block.rindex(b"\n") + 1
    if start < size:
        if b'{"id":'.startswith(os.pread(descriptor, 6, start)):
            os.ftruncate(descriptor, start)
        else:
            os.write(descriptor, b"\n")


class AppriseChannel:
    batch = 1

    def __init__(self, url: str) -> None:
        self._url = url
        self._mail = url.lower().startswith("mailto")
        # One is kept, since a plugin holds the service's rate limit.
        self._last: tuple[str, Any] = ("", None)

    def accepts(self, address: str) -> bool:
        """False for anything that could name more than one recipient."""
        if self._mail:
            return bool(_MAILBOX.fullmatch(address))
        return bool(_PHONE.fullmatch(address) or _HANDLE.fullmatch(address))

    def defuse(self, value: str) -> str:
        """A zero-width space keeps a value from becoming a mention, a tag or a link in a chat."""
        return value if self._mail else _MENTION.sub("\\g<0>\u200b", value)

    def check(self) -> None:
        from apprise.common import NOTIFY_SCHEMA_MAP  # type: ignore[attr-defined]

        scheme = re.match(r"\w+(?=://)", self._url)
        if not scheme or scheme[0].lower() not in {*NOTIFY_SCHEMA_MAP, "https"}:
            raise InvalidInput(
                f'Apprise has no service "{scheme[0] if scheme else ""}://". '
                "Write a URL such as mailtos://..., slack://... or file:PATH"
            )

    def send(self, messages: Sequence[Message]) -> None:
        import apprise

        for message in messages:
            with _Complaints(self._url) as complaints:
                plugin = self._plugin(message)
                sender: Any = apprise.Apprise(plugin or [])
                if not sender.notify(message.body, message.subject, body_format="text"):
                    raise Undelivered(complaints.last or "the service refused the message")

    def _plugin(self, message: Message) -> Any:
        import apprise

        address = message.address or ""
        if _PHONE.fullmatch(address) and not _HANDLE.fullmatch(address):
            address = re.sub(r"[ ().-]", "", address.replace("(0)", ""))
        url = self._url.replace("{address}", quote(_STAND_IN if self._mail else address, safe=""))
        if self._mail or self._last[0] != url:
            self._last = (url, apprise.Apprise.instantiate(url))
        plugin = self._last[1]
        if self._mail and plugin is not None:
            plugin.notify_format = apprise.NotifyFormat.TEXT
            plugin.headers["X-Outpost-Id"] = message.id
            plugin.targets = [(n, address if to == _STAND_IN else to) for n, to in plugin.targets]
        return plugin


class _Complaints(logging.Handler):
    """Apprise gives its reasons only to its logger, at times with parts of the URL."""

    def __init__(self, url: str) -> None:
        super().__init__(logging.WARNING)
        self.last = ""
        self._secrets = re.findall(r"(?<=[:/])[^:/@?]+(?=@)|[\w-]{16,}", url)
        self._logger = logging.getLogger("apprise")

    def emit(self, record: logging.LogRecord) -> None:
        self.last = re.sub(r"\w+://\S+", "the channel's URL", record.getMessage())
        for secret in self._secrets:
            self.last = re.sub(rf"(?<![\w@.]){re.escape(secret)}(?![\w@])", "***", self.last)

    def __enter__(self) -> "_Complaints":
        self._before = self._logger.propagate, self._logger.level
        self._logger.propagate = False
        self._logger.setLevel(logging.WARNING)
        self._logger.addHandler(self)
        return self

    def __exit__(self, *details: object) -> None:
        self._logger.removeHandler(self)
        self._logger.propagate = self._before[0]
        self._logger.setLevel(self._before[1])


Channel = FileChannel | AppriseChannel


def open_channel(setting: str, folder: Path) -> Channel:
    url = expand(setting).strip()
    return FileChannel(local_path(url, folder)) if url.startswith("file:") else AppriseChannel(url)
