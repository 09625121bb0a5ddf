"""What a failover lost: writes in the old master's append-only file that the new one lacks."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field

import hiredis

from outpost.store import keys
from tests.support.waiting import eventually

TOKEN = re.compile(r"execution-[0-9a-f]{16}")


@dataclass
class Losses:
    publications: Counter = field(default_factory=Counter)  # by job id
    checkpoints: set = field(default_factory=set)  # tokens
    endings: Counter = field(default_factory=Counter)  # by job id
    results: set = field(default_factory=set)  # the tokens in those endings
    leased: set = field(
        default_factory=set
    )  # ids of jobs that the old master let a worker go on with

    def add(self, old, new):
        """Both servers wrote the same up to some point. What the old one wrote after it is lost."""
        for _, key, *arguments in old[len(os.path.commonprefix([old, new])) :]:
            if key.startswith(keys.MARKER):
                self.publications[key.removeprefix(keys.MARKER)] += 1
            elif key.startswith(keys.RUN):
                self.checkpoints.update(TOKEN.findall(" ".join(arguments)))
                self.leased.add("schedule:" + key.removeprefix(keys.RUN))
            elif key.startswith(keys.RQ_JOB) and "entry" in arguments:
                self.endings[key.removeprefix(keys.RQ_JOB)] += 1
                self.results.update(TOKEN.findall(" ".join(arguments)))
            elif key == keys.LEASES:
                self.leased.add(arguments[-1].split(" ", 2)[2])


class Journal:
    """A server's append-only file from now on. Held open, it outlasts a resynchronisation."""

    def __init__(self, server):
        # Redis 7 splits the file in parts, and appends to the incremental one with the top number.
        parts = server.directory.glob("appendonlydir/*.incr.aof")
        path = max(parts, key=lambda part: int(part.name.split(".")[2]), default=None)
        self._file = (path or server.directory / "appendonly.aof").open("rb")
        self._file.seek(0, os.SEEK_END)
        self._read = b""

    def skip_past(self, mark):
        eventually(lambda: mark in self._more(), 60, "a write did not reach the append-only file")
        self._read = self._read.partition(mark + b"\r\n")[2]

    def writes(self):
        reader = hiredis.Reader(encoding="latin-1")
        reader.feed(self._more())
        return [each for each in iter(reader.gets, False) if each[0] in ("SET", "HSET", "ZADD")]

    def close(self):
        self._file.close()

    def _more(self):
        self._read += self._file.read()
        return self._read
