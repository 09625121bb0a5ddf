"""The program that stands between a tick and one command, and answers for its whole tree.

It is a process of its own so that the timeout holds while the tick is frozen, and the tree ends
when the tick is killed. It reads a request on stdin, then takes the end of stdin as the order to
stop. It writes the command's pid on one line of stdout and the result on the next. It is run by
its path, and imports nothing from outpost.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_ADOPTS_ORPHANS = sys.platform == "linux"
_POLL = 0.1
_LINGER = 2.0  # for background processes, such as a `tee`, after the command has exited
_TERM_TO_KILL = 2.0
_KILL_PATIENCE = 5.0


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
        self._seen: set[psutil.Process] = set()
        self._childless = False
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._stop)
        if _ADOPTS_ORPHANS:
            # A process that forks twice and starts a session then still descends from us.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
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
        )
        os.close(out_end)
        os.close(err_end)

    def watch(self, timeout: float) -> dict[str, Any]:
        self._wait(timeout, lambda: self.command.returncode is not None or self._stopped)
        ending = "stopped" if self._stopped else "timeout"
        if self.command.returncode is not None:
            ending = "exit"
            self._wait(_LINGER, lambda: self._stopped or self._is_over())
        leftovers = len(self._tree())
        self._signal_tree(signal.SIGTERM, signal.SIGCONT)
        self._wait(_TERM_TO_KILL, self._is_over)
        deadline = time.monotonic() + _KILL_PATIENCE
        while not self._is_over() and time.monotonic() < deadline:
            self._signal_tree(signal.SIGKILL)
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
            self._reap()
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

    def _reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.command.pid:
                    self.command.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            self._childless = True

    def _is_over(self) -> bool:
        return self._childless and (_ADOPTS_ORPHANS or not self._tree())

    def _tree(self) -> set[psutil.Process]:
        if _ADOPTS_ORPHANS:
            return set() if self._childless else set(psutil.Process().children(recursive=True))
        # Elsewhere an orphan is known by its session, or by having been seen with its parent.
        self._seen = set(filter(_is_alive, self._seen))
        parents = {process.pid for process in self._seen}
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                ours = os.getsid(process.pid) == self.command.pid or process.ppid() in parents
                if ours and _is_alive(process):
                    self._seen.add(process)
                    parents.add(process.pid)
        return self._seen

    def _signal_tree(self, *numbers: int) -> None:
        for process in self._tree():
            for number in numbers:
                with suppress(psutil.Error):
                    process.send_signal(number)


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
