"""Where messages go: a file of JSON lines, or any service that Apprise knows."""

import fcntl
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from outpost.domains.destination import local_path
from outpost.domains.domain import Domain
from outpost.domains.environment import expand
from outpost.model.errors import InvalidInput
from outpost.model.values import quoted
from outpost.operations.mail import Mailer
from outpost.operations.services import Undelivered, defuse, is_mail, notify, open_service

_LINE = '{"id":%s,"channel":%s,"address":%s,"subject":%s,"body":%s}\n'
_PHONE = re.compile(r"\+?[\d ().-]{5,30}")
_MAILBOX = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+@[\w.-]+", re.ASCII)
# Apprise splits targets at spaces, commas, semicolons, slashes and brackets, after unquoting.
_HANDLE = re.compile(r"[\w@#+:.=!~-]+")


class Message(NamedTuple):
    id: str
    channel: str
    address: str | None
    subject: str
    body: str


class Channel:
    # How many messages `send` takes at once. They leave together or not at all.
    batch = 1

    def accepts(self, address: str) -> bool:
        """False for anything that could name more than one recipient."""
        return True

    def defuse(self, values: Sequence[str]) -> Sequence[str]:
        """Records' values, made safe for a message."""
        return values

    def check(self) -> None:
        """Refuse a URL that can never work. Contacts nothing."""

    def check_addressing(self, personal: bool) -> None:
        """Refuse a URL that does not fit whether `people.addresses` lists the channel."""

    def send(self, messages: Sequence[Message]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class FileChannel(Channel):
    batch = 5000

    def __init__(self, path: Path) -> None:
        self._path = path

    def send(self, messages: Sequence[Message]) -> None:
        columns = [_as_json(column) for column in zip(*messages, strict=True)]
        content = "".join(map(_LINE.__mod__, zip(*columns, strict=True)))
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


def _as_json(texts: Sequence[str | None]) -> list[str]:
    return ["null" if text is None else quoted(text) for text in texts]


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


class UrlChannel(Channel):
    def __init__(self, url: str) -> None:
        self._url = url

    def check_addressing(self, personal: bool) -> None:
        """A mismatch would send people's messages to the service's default room or mailbox."""
        if personal and "{address}" not in self._url:
            raise InvalidInput(
                "its URL has no {address}, so everyone's messages would go to one place. "
                'Add it, or take the channel out of "people.addresses"'
            )
        if not personal and "{address}" in self._url:
            raise InvalidInput('its URL has {address}. Add the channel to "people.addresses"')


class ServiceChannel(UrlChannel):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        # The last is kept, since a plugin holds the service's rate limit.
        self._open = lru_cache(maxsize=1)(open_service)

    def accepts(self, address: str) -> bool:
        return bool(_PHONE.fullmatch(address) or _HANDLE.fullmatch(address))

    def defuse(self, values: Sequence[str]) -> Sequence[str]:
        return [defuse(value, self._url) for value in values]

    def check(self) -> None:
        from apprise.common import NOTIFY_SCHEMA_MAP  # type: ignore[attr-defined]

        scheme = self._url.partition("://")[0][:20] if "://" in self._url else ""
        if scheme.lower() not in {*NOTIFY_SCHEMA_MAP, "https"}:
            raise InvalidInput(
                f'Apprise has no service "{scheme}://". '
                "Write a URL such as mailtos://..., slack://... or file:PATH"
            )

    def send(self, messages: Sequence[Message]) -> None:
        for message in messages:
            address = message.address or ""
            if _PHONE.fullmatch(address) and not _HANDLE.fullmatch(address):
                address = re.sub(r"[ ().-]", "", address.replace("(0)", ""))
            url = self._url.replace("{address}", quote(address, safe=""))
            notify(self._open(url), url, message.subject, message.body)


class MailChannel(UrlChannel):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._mailer: Mailer | None = None

    def accepts(self, address: str) -> bool:
        return bool(_MAILBOX.fullmatch(address))

    def check(self) -> None:
        try:
            Mailer(self._url)
        except Undelivered as error:
            example = "mailtos://USER:PASSWORD@HOST?from=SENDER&to={address}"
            raise InvalidInput(f"{error}. Write it like {example}") from None

    def send(self, messages: Sequence[Message]) -> None:
        self._mailer = self._mailer or Mailer(self._url)
        for message in messages:
            self._mailer.send(message.id, message.address or "", message.subject, message.body)

    def close(self) -> None:
        if self._mailer:
            self._mailer.close()


def open_channel(domain: Domain, name: str) -> Channel:
    url = expand(domain.spec.channels[name]).strip()
    if url.startswith("file:"):
        return FileChannel(local_path(url, domain.folder))
    return MailChannel(url) if is_mail(url) else ServiceChannel(url)
