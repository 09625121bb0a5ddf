"""A small process between the worker and its child, so that nothing a job started outlives it.

It holds one end of a socket pair. When the child exits, or the worker's end closes, for whatever
reason, it kills every descendant and writes back how the child ended.
"""

import io
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import structlog

from outpost.model import log_output
from outpost.worker.descendants import (
    Reaper,
    adopt_orphans,
    descendants,
    die_with_parent,
    signal_each,
)
from outpost.workflows.attempts.exits import flush_output

log = structlog.get_logger()


def start(body: Callable[[], int], inherited: Iterable[socket.socket]) -> tuple[int, socket.socket]:
    """Run `body` in a guarded child. Returns the warden's pid, and the worker's end."""
    ours, theirs = socket.socketpair()
    flush_output()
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


def readable(sockets: Iterable[socket.socket], seconds: float | None) -> set[int]:
    """Waits until some of them can be read. `select.select` fails on a descriptor past 1,023."""
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(seconds and seconds * 1000)}


def _guard(lifeline: socket.socket, body: Callable[[], int]) -> NoReturn:
    signal.set_wakeup_fd(-1)
    # A handler rather than SIG_IGN, which the programs that a job starts would inherit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _ignore)
    os.setsid()
    adopt_orphans()
    child = os.fork()
    if child == 0:
        lifeline.close()
        _be_child(body)

    signalled, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, _ignore)
    reaper = Reaper(child)
    while reaper.reap() and reaper.exit_code is None:
        if lifeline.fileno() in readable([lifeline, signalled], None):
            break
        signalled.recv(4096)

    with suppress(OSError):
        if reaper.exit_code is not None:
            os.killpg(child, signal.SIGKILL)
    while reaper.reap():
        signal_each(descendants(), signal.SIGKILL)
        time.sleep(0.002)
    with suppress(OSError):
        lifeline.sendall(str(reaper.exit_code).encode())
    os._exit(0)


def _be_child(body: Callable[[], int]) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        die_with_parent()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Into a pipe or a file, what many jobs printed would wait in a buffer, and go with a kill.
        if isinstance(sys.stdout, io.TextIOWrapper):
            with suppress(OSError, ValueError):
                sys.stdout.reconfigure(line_buffering=True)
        code = body()
    except BaseException:
        log.exception("child_failed")
    finally:
        flush_output()
        log_output.flush()
        os._exit(code)


def _ignore(number: int, frame: object) -> None:
    pass
