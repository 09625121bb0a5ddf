"""What one run needs: a new Redis, a folder, and processes that end with it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from tests.support.redis_server import RedisServer

ROOT = Path(__file__).parent.parent
APP = "benchmarks.apps.outpost_app"
PATIENCE = 300.0


class BenchmarkFailed(Exception):
    """The work was not done, so there is no figure."""


def verify(holds: object, problem: str) -> None:
    if not holds:
        raise BenchmarkFailed(problem)


def program(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


class Process:
    """Its output goes to a file, which is the logging rule for every contender."""

    def __init__(self, command: list[str], log: Path, environment: dict[str, str]) -> None:
        self.command, self._log = command, log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=log.parent,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def tell(self, line: object) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def failure(self) -> BenchmarkFailed:
        return BenchmarkFailed(f"{' '.join(self.command)} ended early:\n{self.log()[-2000:]}")

    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.popen.pid).cpu_times()[:2])

    def megabytes(self) -> float:
        return float(psutil.Process(self.popen.pid).memory_info().rss) / 1e6

    def kill(self) -> None:
        if self.popen.poll() is None:
            # Workers may put their children in groups of their own.
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(self.popen.pid).children(recursive=True)
                os.killpg(self.popen.pid, signal.SIGKILL)
                for child in children:
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
        self.popen.communicate()


class Rig:
    def __init__(self, folder: Path, server: RedisServer, stack: ExitStack) -> None:
        self.folder, self.url, self.redis = folder, server.url, server.client()
        self._stack = stack
        self._processes: list[Process] = []
        self._started = 0
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OUTPOST_")}
        self.environment = inherited | {
            "PYTHONPATH": str(ROOT),
            "OUTPOST_REDIS_URL": self.url,
            "BENCH_REDIS_URL": self.url,
        }

    def start(self, *command: str, **environment: object) -> Process:
        """A process that is expected to stay until the rig closes or `stop` is called."""
        self._started += 1
        variables = self.environment | {name: str(value) for name, value in environment.items()}
        process = Process([*command], self.folder / f"{self._started}.log", variables)
        self._stack.callback(self.stop, process)
        self._processes.append(process)
        return process

    def stop(self, process: Process) -> None:
        if process in self._processes:
            self._processes.remove(process)
            process.kill()

    def outpost(self, *arguments: str, **environment: object) -> Process:
        return self.start(program("outpost"), *arguments, **environment)

    def begin(self, app: str, function: str, *arguments: object) -> Process:
        """Start a function of a module in benchmarks/apps, in a new Python."""
        return self.start(
            sys.executable, "-m", "benchmarks.apps", app, function, json.dumps(arguments)
        )

    def call(self, app: str, function: str, *arguments: object) -> Any:
        self.finish(self.begin(app, function, *arguments))
        return json.loads((self.folder / "result.json").read_text())

    def finish(self, process: Process) -> str:
        """Wait for a successful exit, and return the output."""
        # Popen.wait with a timeout polls, at steps too coarse to time a command by.
        signal.signal(signal.SIGALRM, lambda *_: process.popen.kill())
        signal.alarm(int(PATIENCE))
        try:
            if process.popen.wait():
                raise process.failure()
        finally:
            signal.alarm(0)
        self.stop(process)
        return process.log()

    def timed(self, *command: str) -> tuple[float, str]:
        """Seconds from a command's start to its exit, and its output."""
        began = time.perf_counter()
        process = self.start(*command)
        output = self.finish(process)
        return time.perf_counter() - began, output

    def wait(self, condition: Callable[[], object], what: str, every: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.check(deadline, what)
            time.sleep(every)

    def wait_for_log(self, process: Process, text: str) -> None:
        self.wait(lambda: text in process.log(), f'"{text}" in the log')

    def check(self, deadline: float, what: str) -> None:
        for process in self._processes:
            if process.popen.poll() is not None:
                raise process.failure()
        verify(time.monotonic() < deadline, f"gave up waiting for {what}")


@contextmanager
def new_rig(*redis_arguments: str) -> Iterator[Rig]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outpost-bench-")))
        server = RedisServer(folder, *redis_arguments).start()
        stack.callback(server.kill)
        rig = Rig(folder, server, stack)
        stack.callback(rig.redis.close)
        yield rig
