"""Both installers against stand-ins. test_real_cron.py has Debian's own cron."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from outpost.local.directory import StoreDirectory
from outpost.local.installer import install_tick
from outpost.model.errors import InvalidInput, Refused
from outpost.store.server_binary import find_redis_server
from tests.local.conftest import StandIn

RECORD = """
import json, pathlib, sys
args = sys.argv[1:]
state = pathlib.Path(sys.argv[0] + ".state")
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(args), file=calls)
"""
CRONTAB = """
if args == ["-l"]:
    if not state.exists():
        sys.exit("no crontab for tester")
    sys.stdout.buffer.write(state.read_bytes())
elif args == ["-r"]:
    state.unlink()
else:
    state.write_bytes(sys.stdin.buffer.read())
"""
LAUNCHCTL = """
if args[0] == "print" and not state.exists():
    sys.exit(113)
if args[0] == "bootout":
    state.unlink()
if args[0] == "bootstrap":
    state.touch(exist_ok=False)
    state.write_bytes(pathlib.Path(args[2]).read_bytes())
"""
OTHER_LINES = b"MAILTO=ops\n\n# caf\xe9 \t\r\n@daily  backup 100\\%\n\n\n"


@pytest.fixture
def crontab(home):
    return StandIn(home / "bin" / "crontab", RECORD, CRONTAB)


@pytest.fixture
def launchctl(home):
    return StandIn(home / "bin" / "launchctl", RECORD, LAUNCHCTL)


def state(stand_in):
    return Path(f"{stand_in.path}.state")


def cron(directory, **options):
    return install_tick(directory, **{"platform": "linux", "write": True, **options})


def launchd(directory, **options):
    return install_tick(directory, **{"platform": "darwin", "write": True, **options})


@pytest.mark.parametrize("install", [cron, launchd])
def test_without_write_nothing_is_touched(install, crontab, launchctl, home):
    plan = install(StoreDirectory(), write=False)
    assert "tick" in plan.content and not plan.written
    assert crontab.calls == launchctl.calls == [] and os.listdir(home) == ["bin"]


def test_reinstalling_and_removing_leave_other_lines_byte_for_byte(crontab, directory):
    table = state(crontab)
    table.write_bytes(OTHER_LINES)
    assert cron(directory).backup.read_bytes() == OTHER_LINES
    table.write_bytes(table.read_bytes() + b"@hourly later\n")
    block = cron(directory, interval_min=60, execute=True).content.encode()
    assert table.read_bytes() == OTHER_LINES + block + b"@hourly later\n"
    assert b"\n0 * * * * " in block
    assert not cron(directory, interval_min=60, execute=True).changed
    assert cron(directory, remove=True).changed
    assert table.read_bytes() == OTHER_LINES + b"@hourly later\n"


def test_each_store_has_its_own_block(crontab, directory, home):
    other = cron(StoreDirectory(home / "other")).content
    cron(directory)
    cron(directory, remove=True)
    assert state(crontab).read_text() == other


def test_the_line_has_absolute_programs_a_bounded_path_and_logs(crontab, codex, home, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home / "login"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:.:/some/project/bin")
    directory = StoreDirectory(home / "it's a store")
    words = shlex.split(cron(directory, execute=True, allow_codex=True).content.splitlines()[1])
    del words[5 : words.index("/usr/bin/env")]
    assert words[:6] == ["*/5", "*", "*", "*", "*", "/usr/bin/env"]
    assert words[words.index(sys.executable) + 1 :] == [
        *("-P", "-m", "outpost", "local", "tick", "--store-dir", str(directory.root)),
        *("--execute", "--allow-codex", f">>{directory.stdout_log}", f"2>>{directory.stderr_log}"),
    ]
    variables = dict(word.split("=", 1) for word in words[6 : words.index(sys.executable)])
    assert (variables["CODEX_BIN"], variables["CODEX_HOME"]) == (str(codex.path), f"{home}/login")
    assert not {".", "/some/project/bin"} & set(variables["PATH"].split(":"))
    assert directory.logs.is_dir()


def test_the_line_still_ticks_after_its_logs_folder_was_deleted(crontab, directory):
    command = cron(directory).content.splitlines()[1].split(" ", 5)[5]
    shutil.rmtree(directory.logs)
    for _ in range(2):
        subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin"}, check=True)
    assert directory.stdout_log.read_text() == "Nothing is due.\n" * 2
    assert directory.logs.stat().st_mode & 0o777 == 0o700


def test_the_line_finds_the_same_redis(crontab, directory, home):
    (home / "own").mkdir()
    (home / "own" / "redis-server").write_text(f'#!/bin/sh\nexec {find_redis_server()} "$@"\n')
    (home / "own" / "redis-server").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{home / 'own'}:{os.environ['PATH']}")
        words = shlex.split(cron(directory).content.splitlines()[1])
    path = words[words.index("/usr/bin/env") + 1].removeprefix("PATH=")
    assert shutil.which("redis-server", path=path) == str(home / "own" / "redis-server")


@pytest.mark.parametrize("minutes", [0, -5, 7, 45, 120, 2.5])
def test_an_interval_that_cron_cannot_keep_is_refused(crontab, directory, minutes):
    with pytest.raises(InvalidInput, match="interval"):
        cron(directory, interval_min=minutes)
    assert crontab.calls == []


@pytest.mark.parametrize(
    "name", ["50%", "a\nb", "a\rb", "a\0b", "a\\\\b", "/".join(["x" * 99] * 4)]
)
def test_a_path_that_cron_would_misread_is_refused(crontab, home, name):
    with pytest.raises(InvalidInput, match="control character|not a path|shorter path"):
        cron(StoreDirectory(home / name))
    assert crontab.calls == [] and os.listdir(home) == ["bin"]


def test_a_crontab_that_cannot_be_read_is_not_taken_for_an_empty_one(crontab, directory):
    crontab.does("sys.exit('crontabs/tester: Permission denied')")
    with pytest.raises(Refused, match="Permission denied"):
        cron(directory)
    assert crontab.calls == [["-l"]]


def test_a_block_with_a_lost_marker_is_left_alone(crontab, directory):
    damaged = "".join(cron(directory).content.splitlines(True)[:2]) + "@daily backup\n"
    state(crontab).write_text(damaged)
    with pytest.raises(Refused, match="crontab -e"):
        cron(directory, remove=True)
    assert state(crontab).read_text() == damaged


@pytest.mark.parametrize("before", [OTHER_LINES, None])
@pytest.mark.parametrize("status", [0, 1])
def test_a_crontab_that_was_half_written_is_restored(crontab, directory, before, status):
    if before:
        state(crontab).write_bytes(before)
    truncate = f"state.write_text('half'); sys.exit({status})"
    crontab.does(f"{CRONTAB}if args == ['-'] and b'BEGIN' in state.read_bytes(): {truncate}")
    with pytest.raises(Refused, match="The crontab is as it was"):
        cron(directory)
    assert (state(crontab).read_bytes() if state(crontab).exists() else None) == before


def test_a_launch_agent_runs_the_tick_at_its_interval(launchctl, codex, directory, home):
    plan = launchd(directory, interval_min=7, execute=True, allow_codex=True)
    agent = plistlib.loads(state(launchctl).read_bytes())
    assert plan.target == f"{home}/Library/LaunchAgents/{agent['Label']}.plist"
    assert agent["StartInterval"] == 420
    assert agent["ProgramArguments"][0] == sys.executable
    assert agent["ProgramArguments"][-3:] == [str(directory.root), "--execute", "--allow-codex"]
    assert agent["EnvironmentVariables"]["CODEX_BIN"] == str(codex.path)
    assert agent["StandardErrorPath"] == str(directory.stderr_log)


def test_a_loaded_agent_is_booted_out_before_it_is_replaced_or_removed(launchctl, directory):
    launchd(directory)
    plan = launchd(directory, interval_min=10)
    assert state(launchctl).read_text() == plan.content
    launchd(directory, remove=True)
    verbs = [call[0] for call in launchctl.calls if call[0] != "print"]
    assert verbs == ["enable", "bootstrap", "bootout", "enable", "bootstrap", "bootout"]
    assert not Path(plan.target).exists() and not state(launchctl).exists()


@pytest.mark.parametrize("verb", ["bootout", "enable", "bootstrap"])
def test_a_launchctl_failure_aborts_and_restores_the_previous_agent(launchctl, directory, verb):
    first = launchd(directory)
    is_old = f"'<integer>300<' in open({first.target!r}).read()"
    fails = f"args[0] == {verb!r} and not (args[0] == 'bootstrap' and {is_old})"
    launchctl.does(f"if {fails}: sys.exit('Input/output error')\n{LAUNCHCTL}")
    with pytest.raises(Refused, match=f"launchctl {verb}.*Input/output error"):
        launchd(directory, interval_min=10)
    assert Path(first.target).read_text() == state(launchctl).read_text() == first.content


def test_a_failed_first_install_leaves_no_plist(launchctl, directory, home):
    launchctl.does(f"if args[0] == 'bootstrap': sys.exit(5)\n{LAUNCHCTL}")
    with pytest.raises(Refused, match="Nothing is installed"):
        launchd(directory)
    assert os.listdir(home / "Library" / "LaunchAgents") == []
