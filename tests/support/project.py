"""A user's project in a temporary folder, and real outpost processes started in it."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import eventually

REPOSITORY = Path(__file__).parents[2]

# Handlers in test projects import this, to leave evidence that does not pass through Redis.
EVIDENCE = """
import os, pathlib, time

def mark(text):
    with open("marks", "a") as file:
        file.write(f"{text}\\n")

def wait_for(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.01)
"""


def is_running(process):
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    def __init__(self, command, folder, environment, log):
        self.log = log
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.popen.pid
        self._seen = set()

    def family(self):
        """The process and all its descendants, as they are now."""
        with suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                root = psutil.Process(self.pid)
                found = [root, *root.children(recursive=True)]
                self._seen.update(found)
                return found
        return []

    def signal(self, number):
        self.family()
        self.popen.send_signal(number)

    def signal_family(self, number):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def freeze(self):
        self.signal_family(signal.SIGSTOP)

    def thaw(self):
        self.signal_family(signal.SIGCONT)

    def kill(self):
        """SIGKILL to the first process only."""
        self.signal(signal.SIGKILL)
        self.popen.wait()

    def stop(self, timeout=30):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def wait(self, timeout=30):
        return self.popen.wait(timeout)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def events(self, name=None, **fields):
        lines = self.output.splitlines(keepends=True)
        found = [json.loads(line) for line in lines if line[:2] == '{"' and line[-2:] == "}\n"]
        wanted = fields | ({"event": name} if name else {})
        return [each for each in found if wanted.items() <= each.items()]

    def await_event(self, name, timeout=30, **fields):
        def happened():
            alive = self.popen.poll() is None
            found = self.events(name, **fields)
            assert found or alive, f"it exited before {name}:\n{self.output}"
            return found

        return eventually(happened, timeout, f"no {name} event with {fields}")[0]

    def destroy(self):
        self.family()
        for member in self._seen:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.popen.wait()


class Project:
    def __init__(self, folder, redis_url=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {"OUTPOST_REDIS_URL": redis_url} if redis_url else {}
        self.processes = []
        self.write("evidence.py", EVIDENCE)

    def write(self, name, text=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def marks(self):
        path = self.folder / "marks"
        return path.read_text().splitlines() if path.exists() else []

    def await_mark(self, prefix, timeout=30):
        """The first mark that starts so."""
        found = lambda: [each for each in self.marks() if each.startswith(prefix)]  # noqa: E731
        return eventually(found, timeout, f"no mark starts with {prefix!r}")[0]

    def run(self, *arguments, timeout=60, **environment):
        """Run an outpost command to its end."""
        return subprocess.run(
            [sys.executable, "-m", "outpost", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def start(self, *arguments, **environment):
        """Start an outpost command, which is killed when the test ends."""
        return self.spawn([sys.executable, "-m", "outpost", *arguments], **environment)

    def spawn(self, command, **environment):
        log = self.folder / f"process-{len(self.processes)}.log"
        variables = os.environ | self.environment | environment
        self.processes.append(Process([*map(str, command)], self.folder, variables, log))
        return self.processes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.processes:
            process.destroy()
            print(f"--- {' '.join(process.popen.args[1:])}\n{process.output[-6000:]}")
