"""Each rule of the checker, on evidence written by hand."""

from datetime import UTC, datetime

import pytest

from outpost.model.entry import Entry
from tests.chaos.checker import check
from tests.chaos.evidence import Evidence, Execution
from tests.chaos.losses import Losses
from tests.chaos.timetable import Row

ROW = Row("skip-0", "skip", 10)
JOB = "schedule:skip-0:1970-01-01T00:00:10.000Z"
FIRST, SECOND = "execution-" + "1" * 16, "execution-" + "2" * 16


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def success(slot, token):
    ended = {"job_id": ROW.job_id(slot), "finished_at": at(slot + 2), "result": token}
    return Entry(ROW.name, "success", "schedule", at(slot), at(slot), **ended)


def missed(first, last, count):
    return Entry(ROW.name, "missed", "schedule", at(first), at(last), count)


@pytest.fixture
def evidence():
    """Slot 10 ran once, and slots 20 to 40 were missed."""
    made = Evidence([ROW], 5, 45, {ROW.name: [success(10, FIRST), missed(20, 40, 3)]})
    made.executions[JOB].append(Execution(FIRST, "handler", "a", 10, end=11))
    made.published[JOB] = 1
    return made


def broken(evidence):
    return {*check(evidence).violations}


def test_sound_evidence_passes(evidence):
    assert broken(evidence) == set()
    assert check(evidence).outcomes == {"success": 1, "missed": 3}


@pytest.mark.parametrize(
    ("stretches", "rule"),
    [
        ([missed(20, 30, 2)], "no outcome"),
        ([missed(20, 40, 3), missed(40, 40, 1)], "two outcomes"),
        ([missed(20, 40, 2)], "false outcome"),
        ([missed(20, 30, 2), success(40, SECOND)], "false outcome"),
        ([missed(20, 30, 2), Entry(ROW.name, "queued", "schedule", at(40), at(40))], "no outcome"),
    ],
)
def test_a_wrong_history_is_found(evidence, stretches, rule):
    evidence.histories[ROW.name][1:] = stretches
    assert broken(evidence) == {rule}


def test_a_second_publication_is_excused_only_by_the_loss_of_the_first(evidence):
    evidence.published[JOB] = 2
    evidence.losses.publications[ROW.job_id(20)] = 1
    assert broken(evidence) == {"published twice"}
    evidence.losses.publications[JOB] = 1
    assert broken(evidence) == set()
    assert check(evidence).lost == {"slots published twice": 1}


def test_a_repeat_is_excused_only_if_its_worker_froze_with_the_job_in_hand(evidence):
    evidence.executions[JOB].append(Execution(SECOND, "handler", "b", 15, before=9))
    assert broken(evidence) == {"repeated"}
    evidence.freezes += [("a", 10, 15), ("b", 8, 8.5), ("b", 13, 15)]
    assert broken(evidence) == {"repeated"}
    evidence.freezes.append(("b", 10, 15))
    assert broken(evidence) == set()
    assert check(evidence).zombies == 1


def test_misses_outside_an_outage_are_counted(evidence):
    evidence.outages = [(19, 30)]
    assert check(evidence).unexplained == 1


def test_guarded_jobs_that_ran_side_by_side_are_found(evidence):
    evidence.histories[ROW.name][1:] = [success(20, SECOND), missed(30, 40, 2)]
    evidence.executions[ROW.job_id(20)].append(Execution(SECOND, "handler", "b", 20, end=21))
    assert broken(evidence) == set()
    evidence.executions[JOB][0].end = 20.5
    assert broken(evidence) == {"overlap"}


def test_a_write_that_both_masters_made_after_they_parted_counts_as_lost():
    kept, parted, same = (["SET", f"outpost:job:{name}", "x"] for name in ("a", "b", "c"))
    losses = Losses()
    losses.add(old=[kept, parted, same], new=[kept, same])
    assert losses.publications == {"b": 1, "c": 1}
