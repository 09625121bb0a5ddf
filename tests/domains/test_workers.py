"""Real workers on real Redis. OUTPOST_TEST_RECORDS=100000 runs the crashes at full size."""

import os
import random
import time

import pytest

from outpost.domains.tables import restore_archives
from outpost.store import history
from tests.domains.site import counts
from tests.support.waiting import ended, eventually

RECORDS = int(os.environ.get("OUTPOST_TEST_RECORDS", 40_000))
SEED = int(os.environ.get("OUTPOST_TEST_SEED", 1))
SCHEDULES = """
schedules:
  fine:
    recurrence: yearly on Jan 1
    source: {resource: Loan}
    action: create
    target: Fine
    input: {loanId: $record.id, memberId: $record.memberId}
    notification: {channels: [email], recipients: {field: memberId}, template: {body: "{loanId}"}}
  store:
    recurrence: yearly on Jan 1
    source: {resource: Loan}
    action: archive
    destination: old
    deleteAfterArchive: true
"""


class Job:
    """One run over every loan, and the workers that take turns at it."""

    def __init__(self, site, project, queue):
        self.site = site
        self.project = project
        self.queue = queue

    def publish(self, schedule):
        if not self.site.postgres:
            self.site.sql("PRAGMA journal_mode = WAL")
        self.site.library(SCHEDULES)
        self.site.generate("loans", "member_id, title", "1 + n % 3, '=t' || n", RECORDS)
        self.site.run("_outbox")
        self.queue.publish(id="job", handler=f"test.{schedule}")

    def work_past(self, share):
        worker = self.project.start("worker", self.site.file, "--lease", "2")
        acted = "SELECT coalesce(max(id), 0) FROM _audit"
        eventually(lambda: self.site.value(acted) > RECORDS * share, 60)
        return worker

    def finish_after_two_kills(self):
        chance = random.Random(SEED)
        for share in (chance.uniform(0, 0.1), chance.uniform(0.2, 0.99)):
            worker = self.work_past(share)
            time.sleep(chance.uniform(0, 0.1))  # to land anywhere in a page
            worker.destroy()
        self.project.start("worker", self.site.file)
        return ended(self.queue, "job", 90)


@pytest.fixture
def job(site, project, queue):
    return Job(site, project, queue)


def fined_once(site, entry):
    assert (entry.status, entry.result["succeeded"]) == ("success", RECORDS)
    assert site.rows("SELECT count(*), count(DISTINCT loan_id) FROM fines") == [(RECORDS,) * 2]
    assert site.rows("SELECT count(*), count(DISTINCT record_id) FROM _audit") == [(RECORDS,) * 2]
    messages = site.messages()
    assert len({each["body"] for each in messages}) == RECORDS
    assert len({each["id"] for each in messages}) == RECORDS
    assert site.value("SELECT count(*) FROM _outpost_outbox") == 0


def test_killed_workers_act_on_each_record_once_and_every_message_leaves(site, job):
    job.publish("fine")

    fined_once(site, job.finish_after_two_kills())


def test_a_frozen_worker_that_wakes_beside_its_successor_doubles_nothing(site, job, project, queue):
    job.publish("fine")
    frozen = job.work_past(0)
    frozen.freeze()
    first = queue.job("job").worker
    project.start("worker", site.file)
    eventually(lambda: (it := queue.job("job")).ended or it.worker not in (None, "", first), 60)
    frozen.thaw()
    entry = ended(queue, "job", 90)
    frozen.stop()

    fined_once(site, entry)


def test_an_archive_restores_exactly_after_its_workers_were_killed(site, job):
    job.publish("store")
    before = site.rows("SELECT * FROM loans ORDER BY id")

    assert job.finish_after_two_kills().status == "success"
    assert site.value("SELECT count(*) FROM loans") == 0
    paths = sorted((site.folder / "old").iterdir())
    assert {path.suffix for path in paths} == {".csv"}
    assert restore_archives(site.domain, "Loan", paths) == RECORDS
    assert site.rows("SELECT * FROM loans ORDER BY id") == before


def test_a_heartbeat_starts_a_workflow_and_idle_ones_share_an_entry(sqlite_site, project, store):
    site = sqlite_site
    site.library(
        "heartbeat: 1 second",
        "schedules:\n  recall: {source: {resource: Loan}, relativeTo: dueOn, "
        "action: workflow, workflow: recall}",
    )
    site.insert("loans", "title, due_on", ("atlas", "2020-01-01"))
    project.write(
        "flows.py",
        """
        import evidence, outpost

        recall = outpost.Workflow("recall", version="1")

        @recall.task()
        def write(ctx):
            evidence.mark(ctx.input["title"])
        """,
    )
    project.start("scheduler", site.file)
    project.start("worker", site.file, "flows")

    def entries():
        return history.entries(store, "test.recall")

    project.await_mark("atlas", 60)
    eventually(lambda: any(it.reason == "nothing was due" and it.count > 1 for it in entries()), 60)
    [fired] = [each for each in entries() if each.status == "success"]
    assert counts(fired.result) == (1, 0, 0)
    assert project.marks() == ["atlas"]
