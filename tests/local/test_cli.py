import json
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.local.conftest import PAST, processes_in
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually


def test_a_job_from_creation_to_removal_leaves_no_process(cli, script, directory):
    job_id = cli("create", "--schedule", PAST, "--script", script("echo hello")).strip()
    assert re.search(rf"{job_id} .* due ", cli("list"))
    assert "dry run" in cli("tick")
    (ran,) = cli("tick", "--execute", "--json")["results"]
    assert cli("output", job_id) == Path(ran["output"]).read_text() == "hello\n"
    assert cli("tick", "--execute") == ""
    assert re.search(r"State +completed(?s:.*)UTC +success", cli("show", job_id))
    assert cli("release", job_id, "--json")["released"] is False
    assert cli("remove", job_id, "--delete-outputs", "--json")["removed"]
    assert cli("list", "--json") == os.listdir(directory.outputs) == []
    assert processes_in(directory.root) == []


def test_tick_and_run_exit_non_zero_when_a_job_fails(cli, jobs, script):
    jobs.create(schedule=PAST, script=script("exit 3"), name="job")
    assert "job: failed (the script exited with status 3)" in cli("tick", "--execute", status=1)
    assert cli("run", "job", "--execute", "--json", status=1)["status"] == "failed"


def test_a_blueprint_takes_slots_and_runs_codex(cli, jobs, codex):
    assert [each["name"] for each in cli("blueprints", "--json")] == [
        "custom-reminder",
        "repo-health-check",
    ]
    slots = ["--slot", "message=Check that a=b \x1b[2J", "--slot", "time=08:30"]
    job = cli("create", "--blueprint", "custom-reminder", *slots, "--json")
    assert job["schedule"] == "30 8 * * *"
    assert "a=b \\x1b[2J" in cli("show", job["id"])
    cli("run", job["id"], "--execute", "--allow-codex")
    assert "Check that a=b" in codex.calls[0]["argv"][-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["create", "--schedule", "0 25 * * *", "--prompt", "Hello"], 'hour "25"'),
        (["create", "--blueprint", "custom-reminder", "--slot", "message"], "NAME=VALUE"),
        (["create", "--schedule", "1h", "--prompt", "caf\udce9"], "not UTF-8"),
        (["tick", "--now", "noon"], "not a timestamp"),
        (["tick", "--limit", "0"], "limit 0"),
        (["install-tick", "--interval-min", "0", "--write"], "interval of 0"),
        (["show", "nothing"], "no local job"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing_behind(cli, home, arguments, cause):
    assert cause in cli(*arguments, status=1)
    assert os.listdir(home) == ["bin"]


def test_the_store_is_the_flag_else_outpost_home_and_never_the_redis_url(cli, home, monkeypatch):
    with RedisServer(home / "work") as work:
        monkeypatch.setenv("OUTPOST_REDIS_URL", work.url)
        monkeypatch.setenv("OUTPOST_HOME", str(home / "variable"))
        create = ["create", "--schedule", "1h", "--prompt", "Sum it up", "--name", "job"]
        cli(*create)
        cli(*create, "--store-dir", home / "flag")
        assert work.client().info("commandstats").get("cmdstat_evalsha") is None
    assert sorted(os.listdir(home)) == ["bin", "flag", "variable", "work"]
    for name in ("", "scripts", "outputs", "logs", "redis"):
        assert (home / "flag" / name).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("minutes", "overdue"), [(59, False), (70, True)])
def test_a_job_is_overdue_only_once_an_hourly_tick_has_missed_it(
    spawn, jobs, script, monkeypatch, minutes, overdue
):
    slot = datetime.now(UTC) - timedelta(minutes=minutes)
    jobs.create(schedule=slot.isoformat(timespec="seconds"), script=script("true"), name="job")
    monkeypatch.setenv("OUTPOST_HOME", str(jobs.directory.root))
    listed = spawn("list", python=("-m", "outpost")).communicate()[0]
    assert "local.job" in listed and ("overdue" in listed) == overdue


def test_a_local_job_shows_in_the_engines_log(spawn, jobs, script, monkeypatch):
    jobs.create(schedule=PAST, script=script("true"), name="job")
    jobs.tick(execute=True)
    monkeypatch.setenv("OUTPOST_HOME", str(jobs.directory.root))
    log = spawn("log", "local.job", "--json", python=("-m", "outpost"))
    assert '"status": "success"' in json.dumps(json.loads(log.communicate()[0]))


def test_a_name_that_refers_to_another_job_is_refused_with_no_advice_to_remove_it(cli, script):
    create = ["create", "--schedule", "1h", "--script", script("true"), "--name"]
    cli(*create, "backup")
    refusal = cli(*create, "local.backup", status=1)
    assert 'the job "backup"' in refusal and "remove" not in refusal


def test_an_interrupted_run_keeps_what_it_had_printed(spawn, jobs, script, directory):
    text = "echo so far; echo so good >&2; sleep 0.5; touch started; sleep 60"
    job = jobs.create(schedule="1h", script=script(text))
    process = spawn("run", job.id, "--execute")
    eventually((directory.scripts / "started").exists)
    process.terminate()
    process.communicate(timeout=30)
    (folder,) = (directory.outputs / job.id).iterdir()
    assert (folder / "script.stdout").read_text() == "so far\n"
    assert (folder / "script.stderr").read_text() == "so good\n"
    assert jobs.show(job.id).history[0].status == "cancelled"
