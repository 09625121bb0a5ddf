"""Turning the two ends of a stream into the bounded, redacted text that is kept."""

from typing import NamedTuple

from outpost.local.redaction import redact

RETAINED = 1_000_000
# A secret that the cut split in two is not recognised, so this much beside the cut is dropped.
_MARGIN = 16 * 1024
READ_AT_EACH_END = RETAINED // 2 + _MARGIN
_GAP = "\n[... output truncated ...]\n"


class Capture(NamedTuple):
    """What a process wrote, not yet redacted. `tail` is empty unless the middle was dropped."""

    head: str = ""
    tail: str = ""
    size: int = 0

    @property
    def last_line(self) -> str:
        return (self.tail or self.head).rstrip().rpartition("\n")[2]

    @property
    def truncated(self) -> bool:
        return self.size > RETAINED

    def retained(self) -> str:
        if not self.tail:
            return clip(redact(self.head), RETAINED)
        head, tail = redact(self.head), redact(self.tail)
        return clip(head[:-_MARGIN] + _GAP + tail[_MARGIN:], RETAINED)


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of UTF-8: the start and the end, where an error or a summary is."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    half = (limit - len(_GAP)) // 2
    return data[:half].decode(errors="ignore") + _GAP + data[-half:].decode(errors="ignore")
