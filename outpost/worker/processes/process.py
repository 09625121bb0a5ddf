"""One process that runs jobs, as the worker sees it."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import structlog

from outpost.model.settings import Settings
from outpost.store.leases import Claim, Report, job_id_of
from outpost.worker.board import Board
from outpost.worker.overseer import Overseer
from outpost.worker.processes import life, warden
from outpost.worker.processes.channel import Channel
from outpost.worker.registry import Code

log = structlog.get_logger()


class Unreported(NamedTuple):
    """A job whose process is dead, and what Redis must be told.

    There is a `claim` if the process ended the attempt itself, and left only the telling to us.
    """

    lease: str
    report: Report
    seconds: float
    claim: Claim | None = None


class Declared(NamedTuple):
    handlers: list[str]
    schedules: dict[str, str | Literal[False]]  # each one's queue, unless it is an `RqCall`


class JobProcess:
    """Creating one starts it. It imports the modules, and is then a spare until it is activated."""

    def __init__(
        self,
        load: Callable[[], Code],
        settings: Settings,
        board: Board,
        inherited: Iterable[socket.socket],
    ) -> None:
        self.state: Literal["loading", "spare", "active", "exiting"] = "loading"
        self.since = time.monotonic()  # when it entered that state
        self.board = board
        self.overseer = Overseer(board)
        self.declared: Declared | None = None
        self.load_error = ""
        self.drained = False  # it left because the queues were empty
        self.planned = False  # it left at its limit of jobs or memory, or when asked to
        self.broken = False  # it died with no job to blame
        self._killed = False
        self._handed_over: Unreported | None = None
        board.reset()
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        with theirs:
            self._warden, self.lifeline = warden.start(
                lambda: life.live(load, settings, board, Channel(theirs)), [*inherited, ours]
            )

    def activate(self, url: str, worker: str, queues: list[str], burst: bool) -> None:
        self.board.pulse = self.board.progressed = time.monotonic()
        self.channel.send("serve", url, worker, queues, burst)
        self._enter("active")

    def dismiss(self) -> None:
        """Let it finish its job, if it has one, and exit."""
        self.board.stopping = True
        if self.state == "loading":
            self.kill()
        elif self.state == "spare":
            with suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_WR)
            self.planned = True
            self._enter("exiting")
        elif self.state == "active" and self.board.idle:
            with suppress(OSError):
                os.kill(self.board.pid, signal.SIGTERM)

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            with suppress(OSError):
                self.lifeline.shutdown(socket.SHUT_WR)

    def listen(self) -> None:
        """Call when the channel is readable."""
        for kind, *fields in self.channel.receive():
            self._hear(kind, fields)

    def collect(self) -> Unreported | None:
        """Call when the lifeline is readable: the process and all it started are gone."""
        with self.lifeline:
            written = self.lifeline.recv(16)
        if not written and self.board.pid:
            with suppress(OSError):
                os.killpg(self.board.pid, signal.SIGKILL)  # the warden itself was killed
        with suppress(ChildProcessError):
            os.waitpid(self._warden, 0)
        with self.channel.socket:
            while not self.channel.closed and warden.readable([self.channel.socket], 0):
                self.listen()
        code = int(written or -signal.SIGKILL)

        job, cause = self.board.read(), _describe(code)
        seconds = self.board.clear()
        if self.state == "exiting":
            return self._handed_over
        self.broken = not (job or self._killed or self.load_error)
        if self.broken:
            log.error("child_died", cause=cause)
        # A signal from outside says nothing about the modules, unless it is that of a crash.
        if self.broken and self.state == "loading" and code != -signal.SIGKILL:
            self.load_error = f"importing the modules failed: {cause}"
        report = self.overseer.last_word(job, cause)
        if job and job.lease and report is None:
            log.warning("lease_lost", job_id=job_id_of(job.lease))
            self.board.count("lost", seconds)
        return Unreported(job.lease, report, seconds) if job and report else None

    def _hear(self, kind: str, fields: list[Any]) -> None:
        if kind == "loaded":
            self.declared = Declared(*fields)
            if not self._killed:
                self._enter("spare")
        elif kind == "unloadable":
            self.load_error = fields[0]
        elif kind == "ended":
            claim, report, seconds = Claim(*fields[0]), Report(*fields[1]), fields[2]
            self._handed_over = Unreported(claim.lease, report, seconds, claim)
            self._enter("exiting")
        elif kind == "leaving":
            self.drained, self.planned = fields
            self._enter("exiting")

    def _enter(self, state: Literal["spare", "active", "exiting"]) -> None:
        self.state, self.since = state, time.monotonic()


def _describe(code: int) -> str:
    if code >= 0:
        return f"its process exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"its process was killed by {name}"
