import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from outpost.local import LocalJobs
from outpost.local.directory import StoreDirectory

PAST = "2020-01-01T00:00"
CODEX = """
import json, os, sys
argv = sys.argv[1:]
call = {
    "argv": argv,
    "env": dict(os.environ),
    "cwd": os.getcwd(),
    "stdin_is_null": os.path.samestat(os.fstat(0), os.stat(os.devnull)),
}
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(call), file=calls)
answer = open(argv[argv.index("-o") + 1], "w", buffering=1)
"""


class StandIn:
    """A Python program on PATH that takes the place of a real one, and records its calls."""

    def __init__(self, path, preamble, body=""):
        self.path = path
        self._preamble = preamble
        self.does(body)

    def does(self, body):
        self.path.write_text(f"#!{sys.executable} -S\n{self._preamble}\n{body}\n")
        self.path.chmod(0o755)

    @property
    def calls(self):
        record = Path(f"{self.path}.calls")
        return list(map(json.loads, record.read_text().splitlines())) if record.exists() else []


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the real home, and none can reach the real crontab, launchctl or codex."""
    home = tmp_path / "home"
    (home / "bin").mkdir(parents=True)
    for name in ("crontab", "launchctl", "codex"):
        (home / "bin" / name).write_text("#!/bin/sh\necho no stand-in was set up >&2\nexit 99\n")
        (home / "bin" / name).chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TZ", "UTC")
    for name in ("OUTPOST_HOME", "OUTPOST_REDIS_URL", "CODEX_BIN", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def directory(home):
    directory = StoreDirectory()
    directory.prepare()
    return directory


@pytest.fixture
def script(directory):
    def write(text, name="job.sh"):
        path = directory.scripts / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    return write


@pytest.fixture
def codex(home):
    return StandIn(home / "bin" / "codex", CODEX, 'print("All is well.", file=answer)')


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def pids_in(path):
    return list(map(int, path.read_text().split())) if path.exists() else []


def stubborn_tree(record):
    """Python that records four pids: itself, a child, one in a new session and a daemon."""
    return f"""
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def stay():
    with open({str(record)!r}, "a") as file:
        print(os.getpid(), file=file)
    time.sleep(100)
    os._exit(0)
if os.fork() == 0:
    stay()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        if os.fork() == 0:
            os.setsid()
            stay()
        os._exit(0)
    stay()
stay()
"""


@pytest.fixture
def jobs(directory):
    with LocalJobs() as jobs:
        yield jobs


@pytest.fixture
def spawn():
    """Starts `outpost local ...` in a session of its own, and ends what is left of it."""
    started = []

    def start(*arguments, python=("-m", "outpost", "local")):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        argv = [sys.executable, *python, *map(str, arguments)]
        started.append(subprocess.Popen(argv, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def cli(spawn):
    def call(*arguments, status=0):
        process = spawn(*arguments)
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == status and "Traceback" not in stderr, stdout + stderr
        return json.loads(stdout) if "--json" in arguments else stdout + stderr

    return call


def processes_in(folder):
    """The processes that work in that folder, as a store's Redis and its scripts do."""
    found = psutil.process_iter(["cwd", "name"])
    return [each for each in found if Path(each.info["cwd"] or "/").is_relative_to(folder)]


def store_of(jobs):
    return jobs._held
