"""`sys.exit` and `os.fork` in users' code."""

import inspect
import os
import sys
import traceback
from contextlib import suppress
from types import FrameType, SimpleNamespace

# Kept here, since every attempt and step would otherwise ask the system twice.
this_process = SimpleNamespace(pid=os.getpid())
os.register_at_fork(after_in_child=lambda: setattr(this_process, "pid", os.getpid()))


def is_clean_exit(error: BaseException) -> bool:
    """How a script that a handler wraps says that it has succeeded."""
    if not isinstance(error, SystemExit) or error.code not in (None, 0):
        return False
    return not any(_handles_signal(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def _handles_signal(frame: FrameType) -> bool:
    """A script that exits on SIGTERM has not finished. Its handler was given the caller's frame."""
    given = inspect.getargvalues(frame)
    rest = given.locals.get(given.varargs or "")  # which the function may have rebound
    arguments = [*map(given.locals.get, given.args), *(rest if type(rest) is tuple else ())]
    return any(type(each) is FrameType for each in arguments)


def exit_if_forked(pid: int, error: BaseException | None) -> None:
    """End a copy of process `pid` that has left the user's function, as a program would end.

    It shares the job's lease and connections, so it must save and report nothing.
    """
    if this_process.pid == pid:
        return
    status = 0 if error is None else 1
    try:
        if not isinstance(error, SystemExit):
            if error:
                traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        flush_output()
    finally:
        os._exit(status)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
