"""The life of a process that runs jobs: import the users' modules, stand by, serve, and exit."""

import atexit
import concurrent.futures.process
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from pydantic import SecretStr

from outpost.model import log_output
from outpost.model.errors import OutpostError
from outpost.model.settings import Settings
from outpost.store.store import Store
from outpost.triggers import TriggerError
from outpost.worker.board import Board
from outpost.worker.processes.channel import Channel
from outpost.worker.processes.child import Assignment, Child, Woken
from outpost.worker.registry import Code
from outpost.workflows.calling import install_tracking

_LOG_PATIENCE = 0.1
_TIME_FOR_THREADS = _TIME_TO_CLOSE = 5.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def live(load: Callable[[], Code], settings: Settings, board: Board, channel: Channel) -> int:
    board.pid, began = os.getpid(), time.monotonic()
    log_output.wait_at_most(_LOG_PATIENCE)
    atexit.register(_after_atexit)  # the first registered runs last
    stop = partial(_stop, board)
    _take_signals(stop)
    _release_signals_in_forks(stop)
    try:
        code = load()
    except (OutpostError, TriggerError) as error:
        channel.send("unloadable", str(error))
        return 1
    load_seconds = time.monotonic() - began
    install_tracking()
    _take_signals(stop)  # back from any module that has set a handler
    queues = {each.name: isinstance(each.handler, str) and each.queue for each in code.schedules}
    channel.send("loaded", sorted(code.registry.handlers), queues)

    wait_for_threads = True
    while not (messages := channel.receive()) and not channel.closed:
        pass
    for _, url, worker, queue_names, burst in messages:
        given = {"redis_url": SecretStr(url), "queues": queue_names}
        store = Store(settings.model_copy(update=given))
        assignment = Assignment(store, code.registry, worker, code.on_error, burst, load_seconds)
        wait_for_threads = Child(assignment, board, channel).serve()
    # What was imported before the fork is the worker's too, and its `atexit` is not ours to run.
    if not settings.preload:
        _exit(wait_for_threads)
    return 0


def _exit(wait_for_threads: bool) -> NoReturn:
    """As any program does: wait for threads, run `atexit` functions, and close what is open."""

    def give_up(*_: object) -> NoReturn:
        raise Woken

    with suppress(Woken, Exception):  # whatever happens here, `atexit` functions must run
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, _TIME_FOR_THREADS)
        if wait_for_threads:
            threading._shutdown()  # type: ignore[attr-defined]
        else:
            _end_process_executors()
    signal.setitimer(signal.ITIMER_REAL, 0)
    # Python calls it again, and would wait without limit.
    threading._shutdown = lambda: None  # type: ignore[attr-defined]
    # Not SystemExit, which would unwind through the worker's own clean-up, copied by the fork.
    # The stack keeps the modules' variables alive, and Python clears only those of live modules.
    modules = [*sys.modules.values()]
    ctypes.pythonapi.Py_Exit(0)
    raise AssertionError(f"Py_Exit returned with {len(modules)} modules")


def _end_process_executors() -> None:
    """Python would wait for their processes, and their threads hold locks that its exit needs."""
    for process in multiprocessing.active_children():
        if not process.daemon:
            process.kill()
    # Each notices by itself. Waking it, as Python's exit does, would race with its clean-up.
    for manager in [*concurrent.futures.process._threads_wakeups]:
        manager.join()


def _after_atexit() -> None:
    """Python now freezes the other threads, and one may hold a lock that a destructor needs."""
    log_output.flush()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, _TIME_TO_CLOSE)


def _stop(board: Board, number: int, frame: object) -> None:
    board.stopping = True
    if board.idle:
        board.idle = False
        raise Woken


def _take_signals(stop: Callable[[int, object], None]) -> None:
    """Some process managers signal every process of the service, and not only the first."""
    for number in _STOP_SIGNALS:
        signal.signal(number, stop)


def _release_signals_in_forks(stop: Callable[[int, object], None]) -> None:
    """A process that users' code forks, as multiprocessing does, must still die of them."""

    def restore() -> None:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is stop:
                signal.signal(number, signal.SIG_DFL)
        unblock()

    # Blocked meanwhile, since Python drops a signal that reaches a process while it is forking.
    block, unblock = (
        partial(signal.pthread_sigmask, how, _STOP_SIGNALS)
        for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK)
    )
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)
