"""`outpost worker`, as real processes."""

import signal
import sys
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from outpost import Retry
from outpost.store import controls
from tests.support.project import is_running
from tests.support.waiting import ended, eventually


def pids_in(mark):
    return [int(word) for word in mark.split() if word.isdigit()]


def publish(queue, handler, count):
    queue.publish_many({"id": f"{handler}-{n}", "handler": handler} for n in range(count))
    return [f"{handler}-{n}" for n in range(count)]


def test_a_child_is_reused_and_recycled_after_a_number_of_jobs(queue, start_worker):
    jobs = publish(queue, "pid", 7)
    worker = start_worker("--burst", OUTPOST_MAX_JOBS_PER_CHILD="3")
    assert worker.wait() == 0
    pids = [queue.job(each).result for each in jobs]
    assert [pids.count(each) for each in dict.fromkeys(pids)] == [3, 3, 1]
    assert worker.pid not in pids


def test_a_child_is_recycled_above_its_memory_limit(queue, start_worker):
    jobs = publish(queue, "greedy", 2)
    start_worker("--burst", OUTPOST_MAX_CHILD_MEMORY_MB="200").wait()
    assert len({queue.job(each).result for each in jobs}) == 2


def test_concurrency_runs_jobs_side_by_side(queue, project, start_worker):
    jobs = publish(queue, "gated", 4)
    start_worker("--concurrency", "3")
    eventually(lambda: len(project.marks()) == 3)
    assert queue.job(jobs[3]).status == "queued"
    project.write("gate")
    assert [ended(queue, each).status for each in jobs] == ["success"] * 4


def test_an_idle_worker_blocks_and_takes_a_delayed_job_when_due(queue, redis, start_worker):
    start_worker("--queue", "a", "--queue", "b")
    eventually(lambda: any(client["cmd"] == "blpop" for client in redis.client_list()))
    due = datetime.now(UTC) + timedelta(seconds=0.5)
    queue.publish(id="j", handler="pid", queue="b", at=due)
    assert ended(queue, "j").lateness >= 0


def test_a_failure_is_retried_then_recorded_without_its_password(queue, project, start_worker):
    queue.publish(id="j", handler="broken", retry=Retry(3, delay=0.1))
    worker = start_worker()
    entry = ended(queue, "j")
    assert project.marks() == ["attempt 1", "attempt 2", "attempt 3"]
    assert (entry.status, entry.attempts) == ("failed", 3)
    assert entry.error == "ValueError: no such redis://user:***@db"
    assert 'handlers.py", line' in entry.traceback
    worker.await_event("job_failed")
    assert "hunter2" not in entry.traceback + worker.output


@pytest.mark.parametrize("kind", ["gil", "swallow"])
def test_nothing_defeats_a_timeout(queue, project, start_worker, kind):
    queue.publish(id="j", handler="hostile", input=kind, timeout=0.5, retry=Retry(2))
    queue.publish(id="next", handler="pid")
    start_worker()
    entry = ended(queue, "j")
    assert (entry.error, entry.attempts) == ("JobTimeout: the job ran past its timeout of 0.5 s", 2)
    assert ended(queue, "next").status == "success"


@pytest.mark.parametrize(
    ("kind", "cause"), [("segfault", "killed by SIGSEGV"), ("exit", "exited with status 0")]
)
def test_a_poison_job_fails_after_three_tries_and_the_queue_moves_on(
    queue, project, start_worker, kind, cause
):
    queue.publish(id="j", handler="hostile", input=kind)
    queue.publish(id="next", handler="pid")
    assert start_worker("--burst").wait() == 0
    assert project.marks() == ["attempt 1", "attempt 2", "attempt 3"]
    assert cause in queue.job("j").error
    assert queue.job("next").status == "success"


def test_a_task_timeout_costs_that_task_one_attempt_and_its_sibling_none(
    queue, project, start_worker
):
    queue.publish(id="j", handler="timed", input=1)
    start_worker()
    entry = ended(queue, "j")
    assert (entry.status, entry.attempts) == ("success", 1)
    assert sorted(project.marks()) == ["sibling 1", "sibling 1", "slow 1", "slow 2"]


def test_a_task_that_always_times_out_fails_its_run(queue, start_worker):
    queue.publish(id="j", handler="timed", input=9)
    start_worker()
    assert 'TaskTimeout: task "slow" ran past its timeout of 0.5 s' in ended(queue, "j").error


def test_a_long_job_keeps_its_lease(queue, redis, project, start_worker):
    queue.publish(id="j", handler="gated")
    start_worker("--lease", "2", "--concurrency", "2")
    project.await_mark("started")
    expiry = lambda: redis.zrange("outpost:leases", 0, 0, withscores=True)[0][1]  # noqa: E731
    first = expiry()
    eventually(lambda: expiry() > first + 3000)
    project.write("gate")
    assert (ended(queue, "j").attempts, len(project.marks())) == (1, 2)


@pytest.mark.parametrize("how", ["worker killed", "timeout", "lease lost"])
def test_everything_that_a_job_started_dies_with_it(queue, redis, project, start_worker, how):
    queue.publish(id="j", handler="spawner", timeout=3 if how == "timeout" else 300)
    worker = start_worker()
    pids = pids_in(project.await_mark("pids"))
    assert all(map(is_running, pids))
    if how == "worker killed":
        pids += worker.family()
        worker.kill()
    elif how == "lease lost":
        redis.delete("outpost:leases")
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("everyone", [False, True])
def test_sigterm_lets_the_current_job_finish_and_takes_no_more(
    queue, project, start_worker, everyone
):
    first, second = publish(queue, "gated", 2)
    worker = start_worker()
    project.await_mark("started")
    (worker.signal_family if everyone else worker.signal)(signal.SIGTERM)
    worker.await_event("worker_stopping")
    project.write("gate")
    assert worker.wait() == 0
    assert (queue.job(first).status, queue.job(second).status) == ("success", "queued")


def test_sigterm_stops_a_workflow_at_its_next_checkpoint(queue, project, start_worker):
    queue.publish(id="j", handler="three")
    worker = start_worker()
    project.await_mark("two")
    worker.signal(signal.SIGTERM)
    worker.await_event("worker_stopping")
    project.write("gate")
    assert (worker.wait(), queue.job("j").status, len(project.marks())) == (0, "queued", 2)
    start_worker("--burst").wait()
    assert [each.split()[0] for each in project.marks()] == ["one", "two", "last"]
    assert (queue.job("j").status, queue.job("j").attempts) == ("success", 1)


def test_after_the_grace_a_job_is_requeued_and_no_worker_counts_as_lost(
    queue, project, start_worker
):
    queue.publish(id="j", handler="gated")
    for number in range(1, 4):
        worker = start_worker("--grace", "0.1")
        eventually(lambda: len(project.marks()) == number)  # noqa: B023
        assert worker.stop() == 0
        assert (queue.job("j").status, queue.job("j").attempts) == ("queued", 0)


def test_sigterm_while_jobs_are_being_taken_loses_none(queue, redis, start_worker):
    jobs = publish(queue, "pid", 6000)
    waiting = partial(redis.llen, "rq:queue:outpost")
    for _ in range(3):
        worker = start_worker("--concurrency", "2")
        eventually(lambda w=worker: "job_finished" in w.output or not waiting())
        assert worker.stop() == 0
        assert redis.zcard("outpost:leases") == 0
        assert waiting() + redis.zcard("rq:finished:outpost") == len(jobs)


def test_cancelling_tells_a_handler_and_kills_one_that_does_not_listen(
    queue, project, start_worker
):
    queue.publish_many({"id": name, "handler": name} for name in ("polite", "gated"))
    start_worker("--concurrency", "2")
    eventually(lambda: len(project.marks()) == 2)
    for name in ("polite", "gated"):
        controls.cancel(queue.store, name, "not wanted")
    assert [ended(queue, name).status for name in ("polite", "gated")] == ["cancelled"] * 2
    assert project.marks()[2:] == ["cleaned up"]


def test_a_job_for_a_newer_worker_waits_for_one(queue, project, start_worker):
    project.write(
        "newer.py", "from outpost import handler\nnew = handler('new')(lambda ctx: 'ran')"
    )
    queue.publish(id="j", handler="new")
    start_worker().await_event("job_requeued")
    start_worker("newer")
    assert (ended(queue, "j", 90).result, queue.job("j").attempts) == ("ran", 1)


def test_an_unknown_handler_fails_in_the_end_with_the_known_names(queue, start_worker):
    queue.publish(id="j", handler="os.getpid")
    start_worker(OUTPOST_UNKNOWN_HANDLER_WAIT="0.5")
    assert 'no handler "os.getpid"; this worker knows: broken, chatty' in ended(queue, "j").error


def test_what_a_handler_logs_names_its_job_and_only_that_one(queue, start_worker):
    jobs = publish(queue, "chatty", 2)
    worker = start_worker("--burst")
    worker.wait()
    for event in ("from_ctx", "from_structlog", "from_logging"):
        lines = worker.events(event)
        assert [(line["job_id"], line["run_id"]) for line in lines] == [
            (each, each) for each in jobs
        ]
        assert jobs[0] not in lines[1]
    assert queue.job(jobs[0]).result == queue.job(jobs[1]).result


def test_on_error_hears_every_final_failure_once(queue, project, start_worker):
    queue.publish(id="raise", handler="broken", retry=Retry(2))
    queue.publish(id="hang", handler="hostile", timeout=0.3)
    queue.publish(id="crash", handler="hostile", input="segfault")
    queue.publish(id="fine", handler="pid")
    assert start_worker("--burst", "--on-error", "handlers:heard").wait() == 0
    heard = [each for each in project.marks() if each.startswith("heard")]
    assert heard == ["heard raise ValueError", "heard hang JobTimeout", "heard crash WorkerLost"]


def test_rq_info_shows_the_queue_and_the_worker(queue, redis_server, project, start_worker):
    publish(queue, "gated", 3)
    name = start_worker().events("worker_started")[0]["worker"]

    def info():
        command = [sys.executable, "-m", "rq.cli", "info", "--raw", "--url", redis_server.url]
        process = project.spawn(command)
        assert process.wait() == 0
        return "busy" in process.output and process.output

    shown = eventually(info)
    assert "queue outpost 2" in shown
    assert f"worker {name} " in shown
    assert queue.job("gated-0").status == "running"


def test_a_worker_killed_in_task_two_is_resumed_within_20_s_on_default_settings(
    queue, project, start_worker
):
    queue.publish(id="j", handler="three")
    doomed = start_worker()
    orphans = pids_in(project.await_mark("two")) + doomed.family()
    start_worker()
    doomed.kill()
    eventually(lambda: len(project.marks()) == 3, timeout=20)
    assert not any(map(is_running, orphans))
    project.write("gate")
    assert ended(queue, "j").status == "success"
    assert [each.split()[0] for each in project.marks()] == ["one", "two", "two", "last"]


@pytest.mark.parametrize("frozen", ["whole worker", "parent only"])
def test_a_worker_frozen_past_its_lease_can_write_nothing(
    queue, redis, project, start_worker, frozen
):
    queue.publish(id="j", handler="three")
    zombie = start_worker("--lease", "2")
    project.await_mark("two")
    zombie.freeze() if frozen == "whole worker" else zombie.signal(signal.SIGSTOP)
    start_worker()
    eventually(lambda: len(project.marks()) == 3)
    successor = pids_in(project.marks()[2])[0]
    project.write("gate")
    entry, run = ended(queue, "j"), redis.hgetall("outpost:run:j")
    assert (entry.status, entry.result) == ("success", {"last": successor})

    zombie.thaw()
    zombie.await_event("lease_lost")
    assert (queue.job("j"), redis.hgetall("outpost:run:j")) == (entry, run)
    assert project.marks().count("last") == 1
    assert zombie.stop() == 0


def test_a_handler_may_use_multiprocessing(queue, start_worker):
    queue.publish(id="j", handler="pooled")
    worker = start_worker()
    assert ended(queue, "j").result == [[1, 2], -signal.SIGTERM]
    assert worker.events("job_requeued") == []


def test_sigterm_requeues_a_workflow_whose_steps_are_in_a_task_group(queue, project, start_worker):
    queue.publish(id="j", handler="grouped")
    worker = start_worker()
    project.await_mark("started")
    worker.signal(signal.SIGTERM)
    worker.await_event("worker_stopping")
    project.write("gate")
    assert (worker.wait(), queue.job("j").status, project.marks()) == (0, "queued", ["started"])


def test_what_handlers_print_survives_the_killing_of_their_process(queue, project):
    project.write(
        "talk.py",
        """
        import time
        from outpost import handler

        @handler
        def talk(ctx):
            print("said", ctx.job_id)
            time.sleep(ctx.input)
        """,
    )
    queue.publish(id="quick", handler="talk", input=0)
    queue.publish(id="stuck", handler="talk", input=300, timeout=0.5)
    worker = project.run("worker", "talk", "--burst", PYTHONUNBUFFERED="")
    assert worker.stdout.splitlines() == ["said quick", "said stuck"]
