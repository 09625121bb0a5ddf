"""Running one command under the supervisor, with a timeout and bounded output."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

from outpost.local.capture import READ_AT_EACH_END, Capture
from outpost.local.leftovers import kill_leftovers, mark_of
from outpost.model.errors import Refused

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


class Exit(NamedTuple):
    ending: Literal["exit", "timeout", "stopped"]
    exit_code: int | None
    leftovers: int  # Background processes that outlived the command, and were ended.
    stdout: Capture
    stderr: Capture
    answer: Capture


def run_command(
    argv: Sequence[str],
    run: Path,
    *,
    cwd: str | Path,
    env: Mapping[str, str],
    timeout: float,
    on_interrupt: Callable[[Exit], object],
    answer_file: Path | None = None,
) -> Exit:
    """Return once the command and all its descendants have ended. `run` is the run's folder.

    On Ctrl+C or a cancellation, `on_interrupt` gets what was captured before the exception goes on.
    """
    request = {
        "argv": list(argv),
        "cwd": str(cwd),
        "env": dict(env),
        "timeout": timeout,
        "keep": READ_AT_EACH_END,
        "answer_file": str(answer_file or ""),
        "parent": os.getpid(),
        "mark": mark_of(run),
    }
    # Its own session keeps a signal to the tick's process group from reaching it.
    with subprocess.Popen(
        [sys.executable, "-P", _SUPERVISOR],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        # It must find this outpost, however that was found.
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            supervisor.stdin.write(json.dumps(request).encode() + b"\n")
            supervisor.stdin.flush()
            start = json.loads(supervisor.stdout.readline() or "{}")
            report = _await_report(supervisor.stdin, supervisor.stdout, on_interrupt)
        finally:
            # Also on Ctrl+C: the claim must not end before the tree has.
            supervisor.stdin.close()
            supervisor.stdout.close()
            if supervisor.wait():
                kill_leftovers(run)
    if "error" in start:
        raise Refused(f"{argv[0]} could not be started: {start['error']}")
    if not report.endswith(b"\n"):
        if "pid" in start:
            with suppress(OSError):
                os.killpg(start["pid"], signal.SIGKILL)
        raise Refused(
            f"the process that watched {argv[0]} ended with status {supervisor.returncode}"
        )
    return _exit_of(report)


def _await_report(
    orders: IO[bytes], reports: IO[bytes], on_interrupt: Callable[[Exit], object]
) -> bytes:
    try:
        return reports.readline()
    except BaseException:
        orders.close()
        with suppress(ValueError, OSError):  # The report may have been half read.
            on_interrupt(_exit_of(reports.readline()))
        raise


def _exit_of(report: bytes) -> Exit:
    result = json.loads(report)
    streams = (Capture(*result[name]) for name in ("stdout", "stderr", "answer"))
    return Exit(result["ending"], result["exit_code"], result["leftovers"], *streams)
