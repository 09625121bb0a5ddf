"""The store across kills of its Redis, and across releases."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from outpost.local import LocalJobs
from outpost.model.errors import Refused
from tests.local.conftest import PAST, pids_in, processes_in
from tests.support.waiting import eventually

WRITER = """
import itertools, sys
from outpost.local import LocalJobs
with LocalJobs() as jobs:
    for number in itertools.count():
        print(jobs.create(schedule="1h", prompt="Sum it up. " * 2000).id, flush=True)
"""


def kill_redis(directory):
    os.kill(int((directory.root / "redis" / "redis.pid").read_text()), signal.SIGKILL)


def append_only_file(directory):
    return max((directory.root / "redis").rglob("*.aof"), key=lambda path: path.stat().st_mtime)


def test_the_store_opens_whole_after_its_redis_is_killed_mid_write(spawn, directory):
    acknowledged = set()
    for count in (1, 7, 30):
        writer = spawn(python=("-c", WRITER))
        acknowledged |= {writer.stdout.readline().strip() for _ in range(count)}
        kill_redis(directory)
        writer.kill()
        writer.wait()
        acknowledged |= set(writer.stdout.read().split())
        unreadable = []
        assert {each.job.id for each in LocalJobs().list(unreadable.append)} >= acknowledged
        assert unreadable == []
    assert processes_in(directory.root) == []


def test_a_write_that_was_cut_short_is_dropped_whole(directory):
    jobs = LocalJobs()
    jobs.create(schedule="1h", prompt="Sum it up", name="kept")
    jobs.create(schedule="1h", prompt="Sum it up", name="torn")
    written = append_only_file(directory)
    os.truncate(written, written.stat().st_size - 40)
    assert [each.job.name for each in jobs.list()] == ["kept"]
    jobs.create(schedule="1h", prompt="Sum it up", name="torn")
    assert len(jobs.list()) == 2


def test_a_job_is_recorded_and_the_tick_goes_on_when_redis_dies_under_it(
    spawn, script, directory, home
):
    jobs = LocalJobs()
    waits = script(f"echo $$ >> {home}/pids; until [ -e {home}/go ]; do sleep 0.05; done")
    for name in "ab":
        jobs.create(schedule=PAST, script=waits, name=name)
    tick = spawn("tick", "--execute")
    eventually(lambda: pids_in(home / "pids"))
    kill_redis(directory)
    (home / "go").touch()
    assert tick.wait() == 0
    assert [each.history[0].status for each in jobs.list()] == ["success"] * 2
    assert len(pids_in(home / "pids")) == 2


@pytest.mark.parametrize(("written", "cause"), [("2", "format 2.*Upgrade"), ("", "not a format")])
def test_a_store_of_a_newer_or_unknown_format_is_refused_untouched(directory, written, cause):
    (directory.root / "local-format").write_text(written)
    before, jobs = sorted(directory.root.rglob("*")), LocalJobs()
    for command in (
        jobs.list,
        lambda: jobs.tick(execute=True),
        lambda: jobs.create(schedule="1h", prompt="Sum it up"),
        lambda: jobs.install_tick(write=True),
    ):
        with pytest.raises(Refused, match=cause):
            command()
    assert sorted(directory.root.rglob("*")) == before


def test_a_store_written_in_format_1_still_opens_and_runs(home):
    shutil.copytree(Path(__file__).with_name("stores") / "format-1", home / ".outpost")
    with LocalJobs() as jobs:
        states = {each.job.name: each.state for each in jobs.list()}
        assert states == {
            "claimed": "claimed",
            "digest": "due",
            "hourly": "due",
            "once": "completed",
            "twice": "completed",
        }
        digest, hourly = jobs.show("digest").job, jobs.show("hourly")
        assert (digest.prompt, digest.script, digest.cwd) == ("Résumé, please", "hello.sh", "/usr")
        assert (digest.model, digest.effort, digest.timeout) == ("o3", "low", 90)
        assert digest.trigger.describe() == "At 09:00 every day (Europe/Paris)"
        assert [(e.status, e.count) for e in hourly.history] == [
            ("success", 1),
            ("missed", 2),
            ("success", 1),
        ]
        assert (hourly.runs_left, jobs.output("hourly")) == (4, "hello\n")

        assert jobs.release("claimed").owner_state == "unverifiable"
        ran = {each.name: each.status for each in jobs.tick(execute=True).results}
        assert ran == {"digest": "blocked", "hourly": "success"}
        assert jobs.show("hourly").runs_left == 3
