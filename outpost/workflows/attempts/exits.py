"""`sys.exit` and `os.fork` in users' code."""

import os
import sys
import traceback
from contextlib import suppress


def is_clean_exit(error: BaseException) -> bool:
    """How a script that a handler wraps says that it has succeeded."""
    return isinstance(error, SystemExit) and error.code in (None, 0)


def exit_if_forked(pid: int, error: BaseException | None) -> None:
    """End a copy of process `pid` that has left the user's function, as a program would end.

    It shares the job's lease and connections, so it must save and report nothing.
    """
    if os.getpid() == pid:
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
