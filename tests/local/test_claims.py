"""Claims under racing, killed and frozen ticks, which are real processes."""

import json
import os
import signal
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from outpost.local import LocalJobs, claims
from outpost.local.catalog import find_job
from outpost.local.owners import identity, owner_state
from outpost.model.errors import Refused
from outpost.store import controls
from outpost.store.housekeeping import Housekeeper
from tests.local.conftest import PAST, is_running, pids_in, store_of, stubborn_tree
from tests.support.waiting import eventually

TOMORROW = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def gated(script, home):
    """A script that records its pid, and then waits for the file `go`."""
    return script(f"echo $$ >> {home}/pids; until [ -e {home}/go ]; do sleep 0.05; done; echo done")


def outcomes(tick):
    return [result.status for result in tick.results]


def claim_as(owner, jobs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(claims, "identity", lambda: owner)
        stored = find_job(store_of(jobs), "job")
        claims.claim_slot(store_of(jobs), stored, stored.job.trigger.at, datetime.now(UTC), 0)


@pytest.mark.parametrize("now", [[], ["--now", TOMORROW.isoformat()]], ids=["due", "early"])
def test_eight_racing_ticks_run_a_due_job_once(spawn, script, home, now):
    # No `with` block: the ticks also race to start and stop Redis.
    jobs, tally = LocalJobs(), script(f"echo $$ >> {home}/pids")
    for name in "abc":
        jobs.create(schedule="1h" if now else PAST, script=tally, name=name)
    ticks = [spawn("tick", "--execute", "--json", *now) for _ in range(8)]
    results = [each for tick in ticks for each in json.loads(tick.communicate()[0])["results"]]
    assert [tick.returncode for tick in ticks] == [0] * 8
    assert sorted(each["name"] for each in results if each["status"] != "blocked") == [*"abc"]
    assert len(pids_in(home / "pids")) == 3


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_tick_killed_mid_job_leaves_no_descendant_and_no_repeat(jobs, spawn, script, home, kill):
    jobs.create(schedule=PAST, script=script(stubborn_tree(home / "pids"), "job.py"), name="job")
    tick = spawn("tick", "--execute")
    eventually(lambda: len(pids_in(home / "pids")) == 4)
    kill(tick.pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_running, pids_in(home / "pids"))))

    assert outcomes(jobs.tick(execute=True)) == []
    assert jobs.show("job").claim.owner_state == "gone"
    with pytest.raises(Refused, match="outpost local release job"):
        jobs.remove("job")
    assert outcomes(jobs.tick(now=TOMORROW)) == []
    assert outcomes(jobs.tick(now=TOMORROW, execute=True)) == ["failed"]
    assert outcomes(jobs.tick(now=TOMORROW, execute=True)) == []
    assert [entry.status for entry in jobs.show("job").history] == ["failed"]
    assert "its process died" in jobs.output("job") and len(pids_in(home / "pids")) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and limits")
@pytest.mark.parametrize("then", ["tick", "release", "the tick lives"])
def test_no_descendant_outlasts_a_killed_supervisor(jobs, spawn, script, gated, home, then):
    jobs.create(schedule="1h", script=gated, name="bystander")
    bystander = spawn("run", "bystander", "--execute")
    tree = script(stubborn_tree(home / "tree"), "job.py")
    jobs.create(schedule=PAST, script=tree, name="job")
    tick = spawn("tick", "--execute")
    eventually(lambda: len(pids_in(home / "tree")) == 4 and pids_in(home / "pids"))
    pids = pids_in(home / "tree")
    (supervisor,) = psutil.Process(tick.pid).children()
    command = min(supervisor.children(), key=lambda child: (child.create_time(), child.pid))
    group = [pid for pid in pids if os.getpgid(pid) == command.pid]
    if then == "the tick lives":
        supervisor.kill()
        assert tick.wait() == 1
    else:
        tick.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(tick.pid).status() == psutil.STATUS_STOPPED)
        supervisor.kill()
        tick.kill()
        tick.wait()
        eventually(lambda: not any(map(is_running, group)))
        jobs.tick()
        assert (len(group), sum(map(is_running, pids))) == (2, 2)
        assert jobs.release("job") if then == "release" else not jobs.tick(execute=True).results
    assert not any(map(is_running, pids))
    (home / "go").touch()
    assert bystander.wait() == 0


def test_a_frozen_tick_keeps_its_claim_past_its_expiry_and_then_finishes(jobs, spawn, gated, home):
    jobs.create(schedule="every 1s", script=gated, name="job")
    eventually(lambda: jobs.show("job").state == "due")
    tick = spawn("tick", "--execute")
    eventually(lambda: pids_in(home / "pids"))
    tick.send_signal(signal.SIGSTOP)
    redis = store_of(jobs).redis
    redis.zadd("outpost:leases", {jobs.show("job").claim.lease: 1})  # As after a night asleep.
    store_of(jobs).run("housekeep", "", 10**9)
    Housekeeper(store_of(jobs)).run()

    assert outcomes(jobs.tick(now=TOMORROW, execute=True)) == ["blocked"]
    with pytest.raises(Refused, match=f"process {tick.pid} .* is running it"):
        jobs.release("job")
    (home / "go").touch()
    tick.send_signal(signal.SIGCONT)
    assert tick.wait() == 0
    assert (jobs.output("job"), len(pids_in(home / "pids"))) == ("done\n", 1)


def test_the_timeout_holds_while_the_tick_is_frozen(jobs, spawn, gated, home):
    jobs.create(schedule=PAST, script=gated, name="job", timeout=2)
    tick = spawn("tick", "--execute")
    eventually(lambda: pids_in(home / "pids"))
    tick.send_signal(signal.SIGSTOP)
    eventually(lambda: not is_running(*pids_in(home / "pids")))
    tick.send_signal(signal.SIGCONT)
    assert tick.wait() == 1 and "timed out" in jobs.output("job")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_tick_told_to_stop_ends_its_job_and_gives_up_the_claim(jobs, spawn, gated, home, number):
    jobs.create(schedule=PAST, script=gated, name="job")
    # A test run in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    tick = spawn("tick", "--execute")
    signal.signal(signal.SIGINT, before)
    eventually(lambda: pids_in(home / "pids"))
    tick.send_signal(number)
    assert tick.wait() != 0 and not is_running(*pids_in(home / "pids"))
    assert jobs.show("job").state == "completed" and "interrupted" in jobs.output("job")


def test_a_manual_run_holds_the_same_claim_and_the_job_stays_due(jobs, spawn, gated, home):
    jobs.create(schedule=PAST, script=gated, name="job")
    manual = spawn("run", "job", "--execute")
    eventually(lambda: pids_in(home / "pids"))
    assert outcomes(jobs.tick(execute=True)) == ["blocked"]
    for refused in (lambda: jobs.run("job", execute=True), lambda: jobs.remove("job")):
        with pytest.raises(Refused, match="is running it"):
            refused()
    (home / "go").touch()
    assert manual.wait() == 0
    assert outcomes(jobs.tick(execute=True)) == ["success"]


def test_a_lease_covers_both_timeouts_and_the_grace_from_its_own_claim_time(
    jobs, spawn, script, gated, codex, home
):
    jobs.create(schedule=PAST, script=script("true", "first.sh"), name="a")
    jobs.create(schedule=PAST, script=gated, prompt="Sum it up", name="b")
    jobs.create(schedule=PAST, script="first.sh", name="c")
    tick = spawn("tick", "--execute", "--allow-codex", "--now", TOMORROW.isoformat())
    eventually(lambda: pids_in(home / "pids"))
    first, second, third = map(jobs.show, "abc")
    renewed = second.claim.expires_at - timedelta(seconds=60 + 600 + 60)
    assert first.history[0].finished_at <= renewed <= datetime.now(UTC)
    assert third.claim is None
    (home / "go").touch()
    assert tick.wait() == 0


def test_a_heartbeat_renews_the_claim_and_stops_with_the_run(jobs, spawn, gated, home):
    jobs.create(schedule=PAST, script=gated, name="job")
    tick = spawn("tick", "--execute")
    first = eventually(lambda: jobs.show("job").claim)
    eventually(lambda: jobs.show("job").claim.expires_at > first.expires_at)
    (home / "go").touch()
    assert tick.wait() == 0 and store_of(jobs).redis.zcard("outpost:leases") == 0


def test_an_expired_claim_of_a_reused_pid_is_stale(jobs, script, monkeypatch):
    jobs.create(schedule=PAST, script=script("true"), name="job", timeout=0.05)
    host, pid, _, *scope = identity().rsplit(":", 4)
    claim_as(":".join([host, pid, "1", *scope]), jobs, monkeypatch)
    assert eventually(lambda: outcomes(jobs.tick(execute=True))) == ["failed"]
    assert jobs.remove("job") == "job"


@pytest.mark.parametrize("owner", ["elsewhere:1:1:0badb007:1", "no identity"])
def test_a_remote_or_unverifiable_owner_is_kept_until_released(jobs, script, monkeypatch, owner):
    jobs.create(schedule=PAST, script=script("true"), name="job")
    claim_as(owner, jobs, monkeypatch)
    assert outcomes(jobs.tick(now=TOMORROW, execute=True)) == []
    with pytest.raises(Refused, match="cannot be verified"):
        jobs.run("job", execute=True)
    assert jobs.release("job").owner == owner and jobs.release("job") is None
    assert [entry.status for entry in jobs.show("job").history] == ["failed"]
    assert jobs.run("job", execute=True).status == "success"


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/pid"), reason="Linux has boot ids")
def test_an_owner_is_judged_only_within_its_boot_and_pid_namespace():
    host, pid, start, boot, namespace = identity().rsplit(":", 4)
    assert owner_state(f"renamed:{pid}:{start}:{boot}:{namespace}") == "alive"
    assert owner_state(f"{host}:{pid}:{start}:earlier:{namespace}") == "gone"
    assert owner_state(f"{host}:{pid}:{start}:{boot}:7") == "unverifiable"


def test_cancelling_a_running_job_ends_its_processes(jobs, spawn, gated, home):
    jobs.create(schedule=PAST, script=gated, name="job")
    tick = spawn("tick", "--execute")
    eventually(lambda: pids_in(home / "pids"))
    controls.cancel(store_of(jobs), jobs.show("job").history[0].job_id, "no longer needed")
    assert tick.wait() == 1 and not is_running(*pids_in(home / "pids"))
    assert [entry.status for entry in jobs.show("job").history] == ["cancelled"]
