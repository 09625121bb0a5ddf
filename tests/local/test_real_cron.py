"""Debian's cron and crontab, for a user that exists only during the test.

This creates a user and starts a daemon, so it runs only with OUTPOST_TEST_REAL_CRON=1, as root.
"""

import json
import os
import pwd
import secrets
import shutil
import subprocess
import sysconfig
import tempfile
from importlib.metadata import distribution, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import outpost
from tests.local.conftest import PAST, processes_in
from tests.support.programs import require
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(
        os.environ.get("OUTPOST_TEST_REAL_CRON") != "1",
        reason="it creates a user and starts cron: set OUTPOST_TEST_REAL_CRON=1",
    ),
    pytest.mark.timeout(300),
]

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
BEFORE = b'MAILTO=""\n\n#  caf\xc3\xa9 \xe9\t\n0 0 31 2 *   echo 100\\%  \n\n'
AFTER = b"# added later\n0 0 30 2 * true\n"


def system(name):
    return require(name, path=SYSTEM_PATH)


def dependencies(name, found):
    for requirement in map(Requirement, requires(name) or ()):
        wanted = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if wanted and requirement.name not in found:
            found.add(requirement.name)
            dependencies(requirement.name, found)
    return found


def install_outpost(folder):
    """A copy on the system's Python, since another user may be unable to read the one in use."""
    python = system(f"python{sysconfig.get_python_version()}")
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    shutil.copytree(Path(outpost.__file__).parent, packages / "outpost")
    for package in map(distribution, dependencies("outpost", set())):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            source = Path(package.locate_file(name))
            if source.is_dir():
                shutil.copytree(source, packages / name, dirs_exist_ok=True)
            else:
                shutil.copy(source, packages)
    return folder / "bin" / "python"


class User:
    def __init__(self, name, python):
        self.account = pwd.getpwnam(name)
        self.home = Path(self.account.pw_dir)
        self.python = python

    def run(self, *argv, stdin=b""):
        ran = subprocess.run(
            argv,
            input=stdin,
            capture_output=True,
            user=self.account.pw_uid,
            group=self.account.pw_gid,
            extra_groups=[],
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": SYSTEM_PATH, "TZ": "UTC"},
        )
        assert ran.returncode == 0, ran.stderr.decode()
        return ran.stdout

    def local(self, *arguments):
        store = ["--store-dir", self.home / "it's a store", "--json"]
        return json.loads(self.run(self.python, "-m", "outpost", "local", *arguments, *store))


@pytest.fixture(scope="module")
def user():
    assert os.geteuid() == 0, "OUTPOST_TEST_REAL_CRON=1 needs root"
    crontab, useradd, userdel = map(system, ("crontab", "useradd", "userdel"))
    system("redis-server")
    name = f"outpost-test-{secrets.token_hex(3)}"
    # Not under pytest's own temporary folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="outpost-cron-", dir="/tmp") as temporary:
        folder = Path(temporary)
        python = install_outpost(folder / "venv")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        subprocess.run([useradd, "--create-home", "--home-dir", folder / "home", name], check=True)
        try:
            yield User(name, python)
        finally:
            subprocess.run([crontab, "-u", name, "-r"], capture_output=True)
            try:
                eventually(lambda: not processes_in(folder))
            finally:
                subprocess.run([userdel, "--force", name], check=True)


def test_reinstalling_and_removing_leave_the_users_lines_byte_for_byte(user):
    def table():
        return user.run("crontab", "-l")

    assert user.local("install-tick", "--write")["backup"] is None
    user.local("install-tick", "--write", "--remove")
    assert table() == b""
    user.run("crontab", "-", stdin=BEFORE)
    assert Path(user.local("install-tick", "--write")["backup"]).read_bytes() == BEFORE
    user.run("crontab", "-", stdin=table() + AFTER)
    block = user.local("install-tick", "--write", "--interval-min", "10", "--execute")["content"]
    assert table() == BEFORE + block.encode() + AFTER
    user.local("install-tick", "--write", "--remove")
    assert table() == BEFORE + AFTER


def test_the_cron_daemon_runs_the_installed_line_and_the_jobs_output_appears(user):
    store = user.home / "it's a store"
    user.local("install-tick", "--interval-min", "1", "--execute", "--write")
    user.run("tee", store / "scripts" / "hello.sh", stdin=b'echo "hello from $(id -un)"\n')
    job = user.local("create", "--schedule", PAST, "--script", "hello.sh")

    def logged():
        assert daemon.poll() is None, "cron has exited: is another one running?"
        logs = [path.read_text() for path in (store / "logs").iterdir()]
        return "".join(logs)

    daemon = subprocess.Popen([system("cron"), "-f"], env={"PATH": SYSTEM_PATH})
    try:
        assert f"{job['name']}: success" in eventually(logged, timeout=200)
    finally:
        daemon.terminate()
        daemon.wait()
    assert user.local("output", job["id"])["output"] == f"hello from {user.account.pw_name}\n"
    eventually(lambda: not processes_in(user.home))
