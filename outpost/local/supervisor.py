"""The program that stands between a tick and one command, and answers for its whole tree.

It is a process of its own so that the timeout holds while the tick is frozen, and the tree ends
when the tick is killed. It reads a request on stdin, then takes the end of stdin as the order to
stop. It writes the command's pid on one line of stdout and the result on the next. It is run by
its path, which spares it the imports of `outpost.local`.
"""

import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from outpost.worker.descendants import (
    Reaper,
    adopt_orphans,
    descendants,
    die_with_parent,
    signal_each,
)

_ADOPTS_ORPHANS = sys.platform == "linux"
_POLL = 0.1
_LINGER = 2.0  # for background processes, such as a `tee`, after the command has exited
_TERM_TO_KILL = 2.0
_KILL_PATIENCE = 5.0
_LIFELINE = 63  # a descriptor above those that scripts redirect


class Stream:
    """The first and the last `keep` bytes of what is read."""

    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._data = bytearray()
        self._size = 0

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._data += chunk
        if len(self._data) > 4 * self._keep:
            del self._data[self._keep : -self._keep]

    def to_json(self) -> tuple[str, str, int]:
        data, keep = self._data, self._keep
        head, tail = (data[:keep], data[-keep:]) if self._size > 2 * keep else (data, bytearray())
        return head.decode(errors="replace"), tail.decode(errors="replace"), self._size


class Supervisor:
    def __init__(self, request: dict[str, Any]) -> None:
        self._tick = request["parent"]
        self._stopped = False
        self._seen: list[psutil.Process] = []
        self._childless = False
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)
        if _ADOPTS_ORPHANS:
            adopt_orphans()
            reader, self._lifeline = os.pipe()
            os.dup2(reader, _LIFELINE)
        self.stdout, self.stderr = Stream(request["keep"]), Stream(request["keep"])
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self._pipes = {out: self.stdout, err: self.stderr}
        self.command = subprocess.Popen(
            request["argv"],
            cwd=request["cwd"],
            env=request["env"],
            stdin=subprocess.DEVNULL,
            stdout=out_end,
            stderr=err_end,
            start_new_session=True,
            pass_fds=[_LIFELINE] if _ADOPTS_ORPHANS else [],
            preexec_fn=(lambda: _bind(request["mark"])) if _ADOPTS_ORPHANS else None,
        )
        self._reaper = Reaper(self.command.pid)
        os.close(out_end)
        os.close(err_end)

    def watch(self, timeout: float) -> dict[str, Any]:
        self._wait(timeout, lambda: self.command.returncode is not None or self._stopped)
        ending = "stopped" if self._stopped else "timeout"
        if self.command.returncode is not None:
            ending = "exit"
            self._wait(_LINGER, lambda: self._stopped or self._is_over())
        leftovers = len(self._tree())
        signal_each(self._tree(), signal.SIGTERM, signal.SIGCONT)
        self._wait(_TERM_TO_KILL, self._is_over)
        deadline = time.monotonic() + _KILL_PATIENCE
        while not self._is_over() and time.monotonic() < deadline:
            signal_each(self._tree(), signal.SIGKILL)
            self._wait(_POLL, self._is_over)
        self._wait(0.5, lambda: not self._pipes)
        return {
            "ending": ending,
            "exit_code": self.command.returncode,
            "leftovers": leftovers if ending == "exit" else 0,
            "stdout": self.stdout.to_json(),
            "stderr": self.stderr.to_json(),
        }

    def _stop(self, *_: object) -> None:
        self._stopped = True

    def _wait(self, seconds: float, done: Callable[[], bool]) -> None:
        """Read the streams and reap children. The monotonic clock stands still in a suspend."""
        deadline = time.monotonic() + seconds
        next_look = 0.0
        while True:
            self._childless = not self._reaper.reap()
            self.command.returncode = self._reaper.exit_code
            now = time.monotonic()
            if not _ADOPTS_ORPHANS and now >= next_look:
                self._tree()
                next_look = now + _POLL
            # A fork of the tick may keep our stdin open after the tick has died.
            self._stopped |= os.getppid() != self._tick
            if done() or now >= deadline:
                return
            sources = [self._signals, *self._pipes, *([] if self._stopped else [0])]
            for source in select.select(sources, [], [], min(_POLL, deadline - now))[0]:
                chunk = os.read(source, 65_536)
                if source == 0:
                    self._stopped = True
                elif source in self._pipes:
                    self._pipes[source].add(chunk)
                    if not chunk:
                        del self._pipes[source]

    def _is_over(self) -> bool:
        return self._childless and (_ADOPTS_ORPHANS or not self._tree())

    def _tree(self) -> list[psutil.Process]:
        """Parents first: a shell that saw its child die would go on to its next command."""
        if _ADOPTS_ORPHANS:
            return [] if self._childless else descendants()
        # Elsewhere an orphan is known by its session, or by having been seen with its parent.
        self._seen = list(filter(_is_alive, self._seen))
        known = {process.pid for process in self._seen}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = os.getsid(process.pid) == self.command.pid or process.ppid() in known
                if ours and process.pid not in known and _is_alive(process):
                    self._seen.append(process)
                    known.add(process.pid)
        return self._seen


def _bind(mark: tuple[int, int]) -> None:
    """In the command's process, on Linux: provide for the supervisor being killed.

    The kernel then kills the command, and its process group too: the lifeline's other end closes,
    and the signal for that event is set to KILL. Whatever has left the group bears the mark.
    """
    die_with_parent()
    fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(_LIFELINE, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    limit, value = mark
    with suppress(ValueError, OSError):  # The hard limit has been lowered.
        resource.setrlimit(limit, (value, resource.getrlimit(limit)[1]))


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _take_file(path: str, keep: int) -> tuple[str, str, int]:
    """Read and delete a file that the command wrote, so that it does not lie there unredacted."""
    stream = Stream(keep)
    if os.path.isfile(path):
        with open(path, "rb") as file:
            while chunk := file.read(keep):
                stream.add(chunk)
        os.unlink(path)
    return stream.to_json()


def _tell(message: object) -> None:
    with suppress(BrokenPipeError), open(1, "w", closefd=False) as tick:
        tick.write(json.dumps(message) + "\n")


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    try:
        supervisor = Supervisor(request)
    except (OSError, ValueError) as error:
        _tell({"error": str(error)})
        return
    _tell({"pid": supervisor.command.pid})
    result = supervisor.watch(request["timeout"])
    _tell(result | {"answer": _take_file(request["answer_file"], request["keep"])})


if __name__ == "__main__":
    main()
