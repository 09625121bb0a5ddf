"""A small process between the worker and its child, so that nothing a job started outlives it.

It holds one end of a socket pair. When the child exits, or the worker's end closes, for whatever
reason, it kills every descendant and writes back how the child ended.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import psutil
import structlog

_SET_DEATH_SIGNAL, _ADOPT_ORPHANS = 1, 36  # Linux prctl options

log = structlog.get_logger()


def start(body: Callable[[], int], inherited: Iterable[socket.socket]) -> tuple[int, socket.socket]:
    """Run `body` in a guarded child. Returns the warden's pid, and the worker's end."""
    ours, theirs = socket.socketpair()
    _flush()
    pid = os.fork()
    if pid == 0:
        try:
            # A copy of any of the worker's ends would hide its death from that warden.
            for each in (ours, *inherited):
                each.close()
            _guard(theirs, body)
        finally:
            os._exit(1)
    theirs.close()
    return pid, ours


def _guard(lifeline: socket.socket, body: Callable[[], int]) -> NoReturn:
    signal.set_wakeup_fd(-1)
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _ignore)
    os.setsid()
    _prctl(_ADOPT_ORPHANS, 1)
    child = os.fork()
    if child == 0:
        lifeline.close()
        _be_child(body)

    signalled, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, _ignore)
    ended: dict[int, int] = {}
    while _reap(ended, child) and child not in ended:
        if lifeline in select.select([lifeline, signalled], [], [])[0]:
            break
        signalled.recv(4096)

    with suppress(OSError):
        if child in ended:
            os.killpg(child, signal.SIGKILL)
    while _reap(ended, child):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)
    with suppress(OSError):
        lifeline.sendall(b"%d" % os.waitstatus_to_exitcode(ended[child]))
    os._exit(0)


def _be_child(body: Callable[[], int]) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        _prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        code = body()
    except BaseException:
        log.exception("child_failed")
    finally:
        _flush()
        os._exit(code)


def _reap(ended: dict[int, int], child: int) -> bool:
    """Collect the dead, noting the child's status. Returns whether any descendant is left."""
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == child:
                ended[child] = found[1]
    except ChildProcessError:
        return False
    return True


def _prctl(option: int, value: int) -> None:
    # Elsewhere, a descendant that has left both its parent and its process group escapes.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _ignore(number: int, frame: object) -> None:
    pass


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
