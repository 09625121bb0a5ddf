"""Which slots a tick runs, through the Python interface and a real embedded Redis."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from outpost.local import LocalJobs
from outpost.local import jobs as jobs_module
from outpost.local.catalog import find_job
from outpost.local.claims import claim_slot
from outpost.local.outputs import RUNS_KEPT, Outputs
from outpost.model.errors import InvalidInput, NotFound, Refused
from outpost.model.instants import to_ms
from outpost.model.schedule import Schedule
from outpost.store import definitions, history, keys
from outpost.store.publishing import Verdict
from outpost.triggers import Every
from tests.local.conftest import PAST, store_of
from tests.support.waiting import eventually

HOUR = timedelta(hours=1)


@pytest.fixture
def counted(script, home):
    """A script, and how many times it has run."""
    tally = home / "tally"
    tally.touch()
    return script(f"echo ran | tee -a {tally}"), lambda: len(tally.read_text().split())


@pytest.fixture
def create_ago(jobs, monkeypatch):
    def create(age, **fields):
        with monkeypatch.context() as patch:
            define = jobs_module.define_job
            aged = lambda root, now, **given: define(root, now - age, **given)  # noqa: E731
            patch.setattr(jobs_module, "define_job", aged)
            return jobs.create(**fields)

    return create


def statuses(tick):
    return [(result.name, result.status) for result in tick.results]


def test_a_past_timestamp_is_due_at_once_and_runs_once(jobs, counted):
    name, runs = counted
    job = jobs.create(schedule=PAST, script=name, name="once")
    assert jobs.show(job.id).state == "due"
    assert statuses(jobs.tick(execute=True)) == [("once", "success")]
    assert statuses(jobs.tick(execute=True)) == []
    assert (runs(), jobs.output("once"), jobs.show("once").state) == (1, "ran\n", "completed")


def test_a_dry_run_changes_nothing(jobs, create_ago, counted, directory):
    name, runs = counted
    create_ago(5.5 * HOUR, schedule="every 1h", script=name, name="job")
    redis = store_of(jobs).redis
    before = {key: redis.dump(key) for key in redis.scan_iter()}
    assert statuses(jobs.tick()) == [("job", "due")]
    assert statuses(jobs.tick(now=datetime.now(UTC) + 9 * HOUR)) == [("job", "due")]
    assert jobs.run("job").status == "due"
    assert {key: redis.dump(key) for key in redis.scan_iter()} == before
    assert (runs(), list(directory.outputs.iterdir())) == (0, [])


def test_a_codex_job_stays_due_and_unclaimed_without_allow_codex(jobs, codex, counted):
    name, runs = counted
    jobs.create(schedule=PAST, script=name, prompt="Sum it up", name="job")
    assert statuses(jobs.tick(execute=True)) == [("job", "blocked")]
    with pytest.raises(Refused, match="--allow-codex"):
        jobs.run("job", execute=True)
    assert (jobs.show("job").state, jobs.show("job").history, runs()) == ("due", [], 0)
    assert statuses(jobs.tick(execute=True, allow_codex=True)) == [("job", "success")]
    assert jobs.output("job") == "All is well.\n"


def test_missed_slots_collapse_into_one_run_and_the_interval_does_not_drift(
    jobs, create_ago, counted
):
    name, runs = counted
    job = create_ago(5.5 * HOUR, schedule="every 1h", script=name)
    jobs.tick(execute=True)
    status = jobs.show(job.id)
    assert [(e.status, e.slot - job.created_at, e.count) for e in status.history] == [
        ("success", 5 * HOUR, 1),
        ("missed", HOUR, 4),
    ]
    assert (runs(), status.next_run) == (1, job.created_at + 6 * HOUR)


def test_slots_that_passed_while_it_was_disabled_were_not_missed(jobs, create_ago, counted):
    job = create_ago(5.5 * HOUR, schedule="every 1h", script=counted[0], name="job")
    off, on = (to_ms(job.created_at + hours * HOUR) for hours in (1.5, 3.5))
    store_of(jobs).call("HSET", keys.DISABLED, "local.job", f"{off} {on}")
    jobs.tick(execute=True)
    assert [(e.status, e.count) for e in jobs.show("job").history] == [
        ("success", 1),
        ("missed", 1),
        ("skipped", 2),
        ("missed", 1),
    ]


def test_a_manual_run_does_not_use_up_the_slot_or_a_repeat(jobs, counted):
    name, runs = counted
    jobs.create(schedule=PAST, script=name, name="job", repeat=1)
    assert jobs.run("job", execute=True).status == "success"
    assert (jobs.show("job").state, jobs.show("job").runs_left) == ("due", 1)
    jobs.tick(execute=True)
    assert runs() == 2


def test_repeat_ends_a_job_after_that_many_scheduled_runs(jobs, create_ago, counted):
    name, runs = counted
    job = create_ago(5.5 * HOUR, schedule="every 1h", script=name, repeat=2)
    for hours in range(1, 6):
        jobs.tick(now=job.created_at + hours * HOUR, execute=True)
    status = jobs.show(job.id)
    assert (runs(), status.state, status.next_run, status.runs_left) == (2, "completed", None, 0)


def test_a_claim_made_on_an_outdated_count_is_refused(jobs, create_ago, counted):
    job = create_ago(5.5 * HOUR, schedule="every 1h", script=counted[0], repeat=1)
    before = find_job(store_of(jobs), job.id)
    jobs.tick(now=job.created_at + HOUR, execute=True)
    late = claim_slot(store_of(jobs), before, job.created_at + 2 * HOUR, datetime.now(UTC), 60)
    assert late == (Verdict.OUTDATED, None)


def test_a_future_now_runs_its_slot_once_and_blocks_no_earlier_one(jobs, create_ago, counted):
    name, runs = counted
    job = create_ago(1.5 * HOUR, schedule="every 1h", script=name, name="job")
    later = job.created_at + 12 * HOUR
    assert [result.slot for result in jobs.tick(now=later, execute=True).results] == [later]
    assert statuses(jobs.tick(now=later, execute=True)) == []
    assert jobs.show("job").claim is None
    assert [result.slot for result in jobs.tick(execute=True).results] == [job.created_at + HOUR]
    assert (runs(), jobs.show("job").next_run) == (2, job.created_at + 2 * HOUR)


def test_a_slot_that_ran_early_is_skipped_when_its_time_comes(jobs, create_ago, counted):
    name, runs = counted
    job = create_ago(HOUR - timedelta(seconds=2), schedule="1h", script=name)
    jobs.tick(now=job.trigger.at, execute=True)
    assert jobs.show(job.id).state == "completed"
    eventually(lambda: datetime.now(UTC) > job.trigger.at)
    assert statuses(jobs.tick(execute=True)) == []
    assert runs() == 1


def test_early_runs_count_towards_repeat(jobs, counted):
    name, runs = counted
    job = jobs.create(schedule="every 1h", script=name, repeat=2)
    for hours in range(1, 5):
        jobs.tick(now=job.created_at + hours * HOUR, execute=True)
    assert (runs(), jobs.show(job.id).state) == (2, "completed")


def test_limit_takes_the_longest_overdue_first(jobs, script):
    for name, year in (("a", 2003), ("b", 2001), ("c", 2002)):
        jobs.create(schedule=f"{year}-01-01T00:00", script=script("true"), name=name)
    jobs.create(schedule="2000-01-01T00:00", prompt="Sum it up", name="d")
    ran = statuses(jobs.tick(execute=True, limit=2))
    assert ran == [("d", "blocked"), ("b", "success"), ("c", "success")]


def test_an_exception_becomes_an_error_output_and_the_tick_goes_on(jobs, script, directory):
    jobs.create(schedule=PAST, script=script("true", "gone.sh"), name="a")
    jobs.create(schedule=PAST, script=script("exit 1", "fails.sh"), name="b")
    no_folder = jobs.create(schedule=PAST, script=script("true"), name="c")
    jobs.create(schedule=PAST, script=script("true"), name="d")
    (directory.scripts / "gone.sh").unlink()
    (directory.outputs / no_folder.id).touch()
    definitions.put(store_of(jobs), [Schedule("local.broken", Every(60), "local", input=[1])])
    assert "it would fail" in jobs.run("a").reason
    tick = jobs.tick(execute=True)
    assert statuses(tick) == [*((n, "failed") for n in ("broken", *"abc")), ("d", "success")]
    assert tick.failed and 'script "gone.sh" was not found' in jobs.output("a")
    assert jobs.remove("broken") == "broken"
    assert statuses(jobs.tick(execute=True)) == []


def test_a_failed_delete_is_recorded_and_retried_without_stopping_jobs(
    jobs, script, directory, monkeypatch
):
    job = jobs.create(schedule=PAST, script=script("true"), name="a")
    jobs.create(schedule=PAST, script=script("true"), name="b")
    oldest, *_ = (Outputs(directory).start_run(job.id, job.created_at) for _ in range(RUNS_KEPT))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        assert statuses(jobs.tick(execute=True)) == [("a", "success"), ("b", "success")]
        assert jobs.tick(execute=True).pending_output_deletes == [oldest]
    assert jobs.show("a").to_json()["pendingOutputDeletes"] == [str(oldest)]
    assert jobs.tick().pending_output_deletes == [oldest]
    assert jobs.tick(execute=True).pending_output_deletes == [] and not oldest.exists()


def test_runs_are_entries_of_the_engines_history_and_are_redacted_there(jobs, script):
    jobs.create(schedule=PAST, script=script("printf 'password=%s%s' Zq7 Zq7"), name="job")
    jobs.tick(execute=True)
    store = store_of(jobs)
    (entry,) = history.entries(store, "local.job")
    assert (entry.status, entry.result["summary"]) == ("success", "password=[REDACTED]")
    assert store.redis.llen("rq:queue:outpost") == 0
    files = (path for path in jobs.directory.root.rglob("*") if path.is_file())
    assert not any(b"Zq7Zq7" in path.read_bytes() for path in files)


def test_a_disabled_job_is_skipped(jobs, counted):
    name, runs = counted
    jobs.create(schedule=PAST, script=name, name="job")
    definitions.set_enabled(store_of(jobs), "local.job", False)
    assert jobs.show("job").state == "disabled"
    assert statuses(jobs.tick()) == statuses(jobs.tick(execute=True)) == []
    assert (runs(), [entry.reason for entry in jobs.show("job").history]) == (0, ["disabled"])


def test_a_name_is_unique_and_starts_afresh_after_removal(jobs, counted, directory):
    name, runs = counted
    first = jobs.create(schedule=PAST, script=name, name="job")
    for taken in ("job", first.id):
        with pytest.raises(Refused, match="is taken"):
            jobs.create(schedule="1h", script=name, name=taken)
    jobs.tick(execute=True)
    jobs.remove(first.id)
    second = jobs.create(schedule=PAST, script=name, name="job")
    assert jobs.show("job").history == []
    jobs.tick(execute=True)
    jobs.remove("job", delete_outputs=True)
    assert (runs(), jobs.list()) == (2, [])
    assert (directory.outputs / first.id).exists() and not (directory.outputs / second.id).exists()


def test_a_mistyped_name_gets_a_suggestion(jobs):
    jobs.create(schedule="1h", prompt="Sum it up", name="nightly")
    with pytest.raises(NotFound, match='Did you mean "nightly"'):
        jobs.show("nigthly")
    with pytest.raises(NotFound, match="no output yet"):
        jobs.output("local.nightly")


def test_reading_a_dry_run_or_a_refused_job_makes_no_store(home):
    jobs = LocalJobs()
    assert jobs.list() == jobs.tick().results == []
    with pytest.raises(NotFound):
        jobs.run("job")
    for schedule in ("never", "1960-01-01T00:00", "6000-01-01T00:00"):
        with pytest.raises(InvalidInput, match="schedule"):
            jobs.create(schedule=schedule, prompt="Sum it up")
    assert not (home / ".outpost").exists()
