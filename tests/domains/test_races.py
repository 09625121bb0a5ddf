"""Interleavings, made exact: a run calls its checkpoint before each transaction."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outpost.domains.channels import FileChannel
from outpost.domains.step import Step
from tests.domains.site import counts

FINING = """
schedules:
  job:
    recurrence: daily
    source: {resource: Loan, filter: "status == 'open'"}
    action: create
    target: Fine
    input: {loanId: $record.id, issuedAt: $now}
    notification: {channels: [desk], template: {subject: "{loanId}"}}
  lapse:
    source: {resource: Loan, filter: "status == 'open'"}
    relativeTo: dueOn
    action: update
    input: {title: late}
"""


def at_call(number, action):
    calls = itertools.count(1)
    return lambda: action() if next(calls) == number else None


def stop():
    raise KeyboardInterrupt


@pytest.fixture
def loans(site, monkeypatch):
    monkeypatch.setattr("outpost.domains.run._FIRST_PAGE", 10)
    monkeypatch.setattr("outpost.domains.run._LARGEST_PAGE", 10)
    site.library(FINING)
    site.generate("loans", "status, due_on", "'open', '2026-01-01'", 25)
    return site


def fined_once(site):
    assert site.column("SELECT loan_id FROM fines ORDER BY 1") == list(range(1, 26))
    assert len(site.events()) == 25
    assert {int(subject) for _, subject in site.sent("desk")} == set(range(1, 26))
    site.sql("DELETE FROM fines; DELETE FROM _audit")
    (site.folder / "out/desk.jsonl").unlink()


def test_a_run_stopped_before_any_transaction_resumes_with_its_own_now(loans):
    for number in itertools.count(1):
        try:
            loans.run("job", run_id=f"r{number}", checkpoint=at_call(number, stop))
            break
        except KeyboardInterrupt:
            result = loans.run("job", "2026-06-16T00:00:00Z", run_id=f"r{number}")
        assert counts(result) == (25, 0, 0)
        assert loans.value("SELECT count(DISTINCT issued_at) FROM fines") == 1
        fined_once(loans)
    assert number > 10


def test_a_worker_that_wakes_after_its_successor_repeats_nothing(loans):
    for number in range(1, 14):

        def successor(run_id=f"r{number}"):
            loans.run("job", run_id=run_id)

        result = loans.run("job", run_id=f"r{number}", checkpoint=at_call(number, successor))
        assert counts(result) == (25, 0, 0)
        fined_once(loans)


def test_heartbeats_that_overlap_fire_a_tier_once(loans):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: loans.run("lapse"), range(3)))

    assert sum(each["succeeded"] for each in results) == len(loans.events()) == 25


def test_a_record_changed_after_it_was_selected_is_checked_again(loans, monkeypatch):
    scan, scanned = Step.scan, []
    monkeypatch.setattr(Step, "scan", lambda *args: scanned.append(1) or scan(*args))

    def give_back():
        if scanned:
            loans.sql("UPDATE loans SET status = 'returned' WHERE id = 3")

    assert counts(loans.run("lapse", checkpoint=give_back)) == (24, 0, 0)
    assert loans.column("SELECT id FROM loans WHERE title IS NULL") == [3]


def test_a_run_waits_for_the_applications_transaction_and_respects_its_change(loans):
    loans.run("_outbox")
    loans.connection.execute("BEGIN")
    loans.connection.execute("UPDATE loans SET status = 'returned' WHERE id = 3")
    # By this call the first page has timed out on the lock, and is being tried again.
    commit = at_call(7, lambda: loans.connection.execute("COMMIT"))

    assert counts(loans.run("lapse", checkpoint=commit)) == (24, 0, 0)


def test_messages_that_were_sent_but_not_settled_are_sent_again_under_their_ids(loans, monkeypatch):
    send = FileChannel.send
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FileChannel, "send", lambda *args: send(*args) or stop())
        loans.run("job", run_id="r")
    loans.run("job", run_id="r")

    assert loans.messages("desk")[:25] == loans.messages("desk")[25:]
    fined_once(loans)


def test_a_worker_frozen_inside_its_transaction_is_evicted(postgresql_site, monkeypatch):
    site = postgresql_site
    site.library(FINING)
    site.generate("loans", "status", "'open'", 25)
    monkeypatch.setattr("outpost.domains.postgresql.FROZEN_SECONDS", 0)
    frozen, wake, end = threading.Event(), threading.Event(), Step.end
    freeze = at_call(1, lambda: (frozen.set(), wake.wait(60)))
    monkeypatch.setattr(Step, "end", lambda *args: (freeze(), end(*args))[1])

    with ThreadPoolExecutor(1) as pool:
        zombie = pool.submit(site.run, "job", run_id="r")
        assert frozen.wait(60)
        assert counts(site.run("job", run_id="r")) == (25, 0, 0) and not zombie.done()
        wake.set()
        assert counts(zombie.result()) == (25, 0, 0)
    fined_once(site)
