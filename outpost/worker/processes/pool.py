"""The worker's processes: keeps `concurrency` of them at work, and their successors ready."""

import gc
import socket
import time
from collections.abc import Callable
from typing import Self

import structlog

from outpost.model.errors import InvalidInput, OutpostError
from outpost.model.health import STALLED_AFTER
from outpost.model.settings import Settings
from outpost.store.scripts import script
from outpost.worker.board import Board
from outpost.worker.process_state import watch_setters
from outpost.worker.processes.child import TIME_TO_EXIT
from outpost.worker.processes.preloading import preloaded
from outpost.worker.processes.process import Declared, JobProcess, Unreported
from outpost.worker.processes.warden import readable
from outpost.worker.registry import Code

_TIME_TO_FLUSH = 2.0  # what an exiting process gets beyond the worker's own grace
_PAUSE_AFTER_DEATH = 1.0
_DEATHS_IN_A_BURST = 3
_SILENT_AFTER = 15.0

log = structlog.get_logger()


class Pool:
    """`load` imports the users' modules. It runs in each process, unless `preload` is set."""

    def __init__(self, settings: Settings, load: Callable[[], Code]) -> None:
        self.processes: list[JobProcess] = []
        self.boards: list[Board] = []  # reused and never dropped, since they hold the counters
        self.unreported: list[Unreported] = []
        self.error: OutpostError | None = None  # why the worker cannot go on
        self.declared = Declared([], {})
        self.load_seconds = 0.0
        self._settings = settings
        watch_setters()
        self.load = preloaded(load) if settings.preload else load
        self._wanted = settings.concurrency
        self._keeps_spare = False
        self._overlaps = True  # whether a process may import while its predecessor lives
        self._not_before = 0.0
        self._deaths = 0  # of processes that had no job to blame
        self._kill_at: float | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _start(self) -> None:
        """Returns once every process has imported the modules, or raises their error.

        The first goes alone, so that what a module creates at import, such as a table, exists.
        """
        script("turn")  # assembled once here, and not by each process before its first job
        gc.freeze()  # or each process's collector would copy every page that it inherits
        for count in (1, self._wanted):
            began = time.monotonic()
            while len(self.processes) < count:
                self._add()
            while self._in("loading") and not self.error:
                self.wait(1)
            self.load_seconds = max(self.load_seconds, time.monotonic() - began)
            if self.error or not self.processes:
                raise self.error or OutpostError("the process that imported the modules was killed")
        assert self.processes[0].declared
        self.declared = self.processes[0].declared

    def stop(self, grace: float) -> None:
        """Safe in a signal handler."""
        self._kill_at, self._wanted = time.monotonic() + grace, 0
        for process in self.processes:
            process.board.stopping = True

    @property
    def stopping(self) -> bool:
        return self._kill_at is not None

    @property
    def finished(self) -> bool:
        if self.processes or self._wanted:
            return False
        overdue = self._kill_at is not None and time.monotonic() > self._kill_at + _TIME_TO_FLUSH
        return overdue or not self.unreported

    @property
    def can_work(self) -> bool:
        """Whether some process runs a job, or would take one."""
        silent = time.monotonic() - _SILENT_AFTER
        active = (each.board for each in self._in("active"))
        return not self._wanted or any(each.serial or each.progressed > silent for each in active)

    def tend(self, activate: Callable[[JobProcess], None], burst: bool) -> None:
        """Kill what is overdue, and fill the places that are empty."""
        now = time.monotonic()
        for process in self.processes:
            process.board.pulse = now
            if not self._wanted:
                process.dismiss()
            if self._is_overdue(process, now):
                process.kill()
        if burst and self._wanted and self._deaths >= _DEATHS_IN_A_BURST:
            self.error = self.error or OutpostError(
                "the worker's processes keep dying: see the log"
            )
        active, spares = self._in("active"), self._in("spare")
        # A dead process's job is reported first, so that it keeps its place in the queue.
        while spares and len(active) < self._wanted and not self.unreported:
            active.append(spares.pop())
            activate(active[-1])
        retiring = [each for each in active if each.board.wants_successor]
        for place, process in enumerate(retiring):
            process.board.has_successor = place < len(spares) or not self._overlaps
        if self._wanted and now >= self._not_before:
            exiting = len(self._in("exiting"))
            needed = self._wanted + max(len(retiring), self._keeps_spare)
            # Processes that are slow to exit must not pile up.
            room = 3 * self._settings.concurrency + 2 - len(self.processes)
            if not self._overlaps:
                room = self._wanted - len(self.processes)
            for _ in range(min(needed - (len(self.processes) - exiting), room)):
                self._add()

    def wait(self, seconds: float) -> None:
        """Until a process says something or ends."""
        channels = [each.channel.socket for each in self.processes if not each.channel.closed]
        ready = readable([*channels, *(each.lifeline for each in self.processes)], seconds)
        for process in [*self.processes]:
            drained = process.drained
            if process.lifeline.fileno() in ready:
                self._collect(process)
            elif process.channel.socket.fileno() in ready:
                process.listen()
            if process.drained and not drained and self._wanted:
                self._wanted -= 1

    def sockets(self) -> list[socket.socket]:
        """What a newly forked process must close."""
        return [each for p in self.processes for each in (p.lifeline, p.channel.socket)]

    def close(self) -> None:
        for process in [*self.processes]:
            process.overseer.end_grace()
            process.kill()
            self._collect(process)

    def _is_overdue(self, process: JobProcess, now: float) -> bool:
        condemned = process.overseer.look()
        past_grace = -1.0 if self._kill_at is None else now - self._kill_at
        if process.state == "exiting":
            # One that has handed over a report posts its own deadlines.
            late = condemned if process.board.serial else now > process.since + TIME_TO_EXIT
            return late or past_grace > _TIME_TO_FLUSH
        if process.state != "active":
            return False
        busy = bool(process.board.serial)
        if past_grace >= (0 if busy else _TIME_TO_FLUSH):
            process.overseer.end_grace()
            return True
        return condemned or (not busy and now > process.board.progressed + STALLED_AFTER)

    def _in(self, state: str) -> list[JobProcess]:
        return [each for each in self.processes if each.state == state]

    def _add(self) -> None:
        taken = {id(each.board) for each in self.processes}
        board = next((each for each in self.boards if id(each) not in taken), None)
        if board is None:
            self.boards.append(board := Board.create())
        self.processes.append(JobProcess(self.load, self._settings, board, self.sockets()))

    def _collect(self, process: JobProcess) -> None:
        self.processes.remove(process)
        if job := process.collect():
            self.unreported.append(job)
        if process.load_error:
            self._import_failed(process.load_error)
        elif process.broken:
            self._deaths += 1
            self._not_before = time.monotonic() + _PAUSE_AFTER_DEATH
        # A kill or a crash gives no notice, and where there was one there will be more.
        self._keeps_spare |= not (process.planned or self._settings.preload)

    def _import_failed(self, error: str) -> None:
        if self._overlaps and self._settings.concurrency == 1 and self.declared.handlers:
            # Perhaps only because the process before it holds something, such as a port.
            log.warning("import_failed", error=error, next_try="once the present process has gone")
            self._overlaps = False
        elif self._in("spare") and not self.declared.handlers:
            hint = "It did import in the first process. If it can run only once, use --preload"
            self.error = self.error or InvalidInput(f"{error}. {hint}")
        else:
            self.error = self.error or InvalidInput(error)
