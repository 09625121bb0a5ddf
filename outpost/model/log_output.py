"""Writing log lines to stderr, which may be a pipe that nobody is reading."""

import os
import select
import stat
import sys

# By name, since gevent replaces these, and a greenlet that waits in a write stops all the others.
from _thread import start_new_thread
from collections import deque
from contextlib import suppress
from queue import SimpleQueue
from select import poll
from time import monotonic, sleep

_MAX_BACKLOG = 10_000  # lines


class _Output:
    """Takes no lock, so it is safe in a signal handler and after a fork."""

    def __init__(self) -> None:
        self.patience: float | None = None
        self.to_file = False
        self.backlog: deque[bytes] = deque()
        self.dropped = 0
        self._wake: SimpleQueue[None] | None = None

    def write(self, data: bytes) -> None:
        at_once = self.patience and not self.backlog and (self.to_file or _has_room(data))
        if at_once or self.patience is None:
            _write_all(data)
        elif len(self.backlog) >= _MAX_BACKLOG:
            self.dropped += 1
        else:
            stalled = bool(self.backlog)
            self.backlog.append(data)
            if self._wake is None:
                self._wake = SimpleQueue()
                start_new_thread(self._drain, (self._wake,))
            self._wake.put(None)
            self.flush(0 if stalled else self.patience)

    def flush(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        while self.backlog and monotonic() < deadline:
            sleep(0.0002)

    def _drain(self, wake: "SimpleQueue[None]") -> None:
        while True:
            wake.get()
            _write_all(self.backlog[0])
            if self.dropped and len(self.backlog) == 1:
                count, self.dropped = self.dropped, 0
                line = f'{{"event":"log_lines_dropped","level":"warning","count":{count}}}\n'
                _write_all(line.encode())
            self.backlog.popleft()


_output = _Output()
# The parent's backlog is the parent's to write.
os.register_at_fork(after_in_child=_output.__init__)  # type: ignore[misc]


def write(line: str) -> None:
    """One system call a line, so that processes do not mix their lines."""
    if sys.stderr is sys.__stderr__:
        _output.write((line + "\n").encode(errors="backslashreplace"))
    else:
        with suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")


def wait_at_most(seconds: float) -> None:
    """From now on, in this process, a line that stderr has not taken by then is kept for later.

    With 0, a thread does all the writing: another process can fill a pipe at any moment.
    """
    _output.patience = seconds
    with suppress(OSError):
        _output.to_file = stat.S_ISREG(os.fstat(2).st_mode)


def flush(seconds: float = 1.0) -> None:
    _output.flush(seconds)


def _has_room(data: bytes) -> bool:
    return len(data) <= select.PIPE_BUF and _is_writable(0)


def _is_writable(milliseconds: int | None) -> bool:
    poller = poll()
    poller.register(2, select.POLLOUT)
    return bool(poller.poll(milliseconds))


def _write_all(data: bytes) -> None:
    while data:
        try:
            data = data[os.write(2, data) :]
        except BlockingIOError:
            _is_writable(None)
        except OSError:
            return  # A closed log must not fail a job.
