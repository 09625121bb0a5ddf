"""Schedulers and workers as real processes, run from a private copy of the package."""

import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

import outpost
from tests.support.project import Project, is_running
from tests.support.waiting import eventually


class Fleet:
    """`problems` collects what was seen to go wrong: crashes, hangs and orphans."""

    def __init__(self, folder, redis_url, application, **settings):
        self.project = Project(folder, redis_url)
        self.folder = self.project.folder
        self.project.environment |= {
            f"OUTPOST_{name.upper()}": str(value)
            for name, value in {"log_format": "json", **settings}.items()
        }
        # `python -m` prefers the working directory, so an edit during a run does not reach it.
        self.package = self.folder / "outpost"
        shutil.copytree(Path(outpost.__file__).parent, self.package)
        shutil.copy(Path(__file__).with_name(application), self.folder / "application.py")
        self.members = {"scheduler": [], "worker": []}
        self.problems = []
        self.freezes = []  # evidence file, from, until
        self.descendants = set()
        self._lock = threading.Lock()

    def start(self, role, *arguments):
        with self._lock:
            evidence = self.folder / f"evidence-{len(self.project.processes)}.jsonl"
            evidence.touch()
            member = self.project.start(
                role, "application", *arguments, CHAOS_EVIDENCE=str(evidence)
            )
        member.role, member.evidence = role, evidence
        self.members[role].append(member)
        return member

    def fill(self, role, count):
        """Bring a role up to strength, as a supervisor would, and wait until all have started."""

        def complete():
            for member in [m for m in self.members[role] if m.popen.poll() is not None]:
                self.members[role].remove(member)
                # One that starts during an outage gives up by design.
                if has_started(member) or "is unavailable" not in member.output:
                    self.problems.append(("crash", f"{member.log.name}: {member.output[-500:]}"))
            for _ in range(count - len(self.members[role])):
                self.start(role)
            return all(map(has_started, self.members[role]))

        eventually(complete, 120, f"the {role}s did not start; see the logs in {self.folder}")

    def kill(self, member, whole_family=False):
        self.members[member.role].remove(member)
        if whole_family:
            _freeze(member)
        family = self._family(member)
        member.signal_family(signal.SIGKILL) if whole_family else member.kill()
        member.wait()
        self._expect_gone(family, member)

    def stop(self, member):
        self.members[member.role].remove(member)
        family = self._family(member)
        try:
            if code := member.stop(timeout=60):
                self.problems.append(("crash", f"{member.log.name} exited with {code} on SIGTERM"))
        except subprocess.TimeoutExpired:
            self.problems.append(("crash", f"{member.log.name} did not stop on SIGTERM"))
            member.kill()
        self._expect_gone(family, member)

    def freeze(self, member, meanwhile):
        _freeze(member)
        began = time.time()
        try:
            return meanwhile()
        finally:
            self.freezes.append((member.evidence.name, began, time.time()))
            member.thaw()

    def _family(self, member):
        family = member.family()
        self.descendants.update(family)
        return family

    def _expect_gone(self, family, member):
        try:
            eventually(lambda: not any(map(is_running, family)), 20)
        except AssertionError:
            left = [each for each in family if is_running(each)]
            self.problems.append(("orphan", f"{left} outlived {member.log.name}"))

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for process in self.project.processes:
            process.destroy()
        for process in self.descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def has_started(member):
    with member.log.open("rb") as log:
        return f'"{member.role}_started"'.encode() in log.read(65_536)


def _freeze(member):
    # Twice, for a process that was forked while the first round went by.
    member.freeze()
    member.freeze()
