"""A job that takes its whole worker down, as an out-of-memory kill does to a pod."""

import signal

from tests.support.waiting import eventually

APP = """
import os, time
from evidence import mark
from outpost import handler

@handler
def healthy(ctx):
    mark(f"healthy {ctx.job_id} {ctx.attempt}")
    time.sleep(300 if ctx.attempt == 1 or os.path.exists("poisoned") else 0.3)

@handler
def poison(ctx):
    open("poisoned", "w").close()
    mark(f"poison {ctx.attempt}")
    time.sleep(300)
"""


def destroy(project, worker):
    worker.freeze()
    worker.signal_family(signal.SIGKILL)
    worker.wait()
    (project.folder / "poisoned").unlink(missing_ok=True)


def test_only_the_poison_job_fails(project, queue):
    project.write("app.py", APP)
    queue.publish_many({"id": name, "handler": "healthy"} for name in "ab")
    queue.publish(id="p", handler="poison")
    queue.publish(id="c", handler="healthy")
    for attempt in (1, 2, 3):
        worker = project.start("worker", "app", "--concurrency", 4, "--lease", 1)
        project.await_mark(f"poison {attempt}")
        eventually(lambda: len(project.marks()) >= 4)
        destroy(project, worker)

    project.start("worker", "app", "--concurrency", 4, "--lease", 1)
    entries = [queue.wait(name, timeout=30) for name in "abcp"]
    assert [(each.status, each.attempts) for each in entries] == [
        *[("success", 2)] * 3,
        ("failed", 3),
    ]


def test_a_worker_in_burst_mode_runs_the_jobs_that_it_held_back(project, queue, store):
    project.write("app.py", APP)
    queue.publish_many({"id": name, "handler": "healthy"} for name in "abc")
    worker = project.start("worker", "app", "--concurrency", 4)
    eventually(lambda: len(project.marks()) == 3)
    destroy(project, worker)
    store.run("housekeep", store.time() + 16_000, 10**9)

    assert project.start("worker", "app", "--concurrency", 4, "--burst").wait() == 0
    first, second, third = sorted(map(queue.job, "abc"), key=lambda entry: entry.finished_at)
    assert {first.status, second.status, third.status} == {"success"}
    assert (second.finished_at - first.finished_at).total_seconds() >= 0.3
    assert (third.finished_at - second.finished_at).total_seconds() >= 0.3
