"""`next`, `run`, `dev`, and what every command does with bad input."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from schedules.audit import schedules
from tests.support.engine import Replica, outcomes, work
from tests.support.project import REPOSITORY, Project, is_running
from tests.support.redis_server import free_port
from tests.support.waiting import eventually
from workers.audit import audit

APP = """
import os, time
from evidence import mark, wait_for
from outpost import Every, Retry, Schedule, Workflow, handler

schedules = [Schedule("tick", Every(1), "pair")]
pair = Workflow("pair")

@pair.task
def first(ctx):
    mark("first")
    return ctx.input

@pair.task(after=first)
def second(ctx):
    mark("second")
    if os.environ.get("BREAK"):
        raise OSError("broken")
    if os.environ.get("WAIT"):
        wait_for("gate")
    return ctx.result(first)

patient = Workflow("patient")

@patient.task(timeout=0.3, retry=Retry(3, delay=0.2))
def flaky(ctx):
    mark(f"flaky {ctx.attempt}")
    if ctx.attempt == 1:
        raise OSError
    while ctx.attempt == 2:
        try:
            time.sleep(1)
        except Exception:
            pass

hang = handler("hang")(lambda ctx: time.sleep(300))
"""


@pytest.fixture
def app(project):
    project.write("app.py", APP)
    return project


def test_next_passes_over_a_time_that_does_not_exist(project):
    after = ("--after", "2026-03-28T12:00:00Z", "--count", 2)
    shown = project.run("next", "30 2 * * *", "--time-zone", "Europe/Paris", *after)
    assert shown.stdout.splitlines() == [
        "2026-03-30T00:30:00.000Z  Mon 2026-03-30 02:30:00 CEST",
        "2026-03-31T00:30:00.000Z  Tue 2026-03-31 02:30:00 CEST",
    ]
    as_json = json.loads(project.run("next", "daily at 6am", *after, "--json").stdout)
    assert as_json["slots"] == ["2026-03-29T06:00:00.000Z", "2026-03-30T06:00:00.000Z"]


def test_next_and_the_package_load_no_heavy_library():
    code = (
        "import sys, outpost; from outpost.cli import main;"
        "main(['next', '@daily'], standalone_mode=False);"
        "assert not {'sqlalchemy', 'starlette', 'redis', 'pydantic', 'rich'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_run_fails_resumes_skips_and_starts_afresh(app, redis):
    command = ("run", "pair", "app", "--run-id", "r1", "--input", '{"day": 1}')
    failed = app.run(*command, BREAK="1")
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].endswith('task "second" failed: OSError: broken')
    resumed = app.run(*command)
    assert (resumed.returncode, json.loads(resumed.stdout)) == (0, {"second": {"day": 1}})
    assert json.loads(app.run(*command, "--json").stdout)["status"] == "skipped"
    assert app.marks() == ["first", "second", "second"]

    assert "a different input" in app.run(*command[:-1], "2").stderr
    assert app.run(*command[:-1], "2", "--fresh").returncode == 0
    assert app.marks()[3:] == ["first", "second"]
    assert redis.keys("rq:queue:*") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_resumes(app, number):
    process = app.start("run", "pair", "app", "--run-id", "r", WAIT="1", OUTPOST_LEASE="1")
    app.await_mark("second")
    process.signal(number)
    assert process.wait() != 0
    assert app.run("run", "pair", "app", "--run-id", "r").returncode == 0
    assert app.marks() == ["first", "second", "second"]


def test_text_that_the_locale_lacks_is_spelled_out(app):
    shown = app.run("run", "pair", "app", "--input", '"\\u2713"', PYTHONIOENCODING="latin-1")
    assert (shown.returncode, json.loads(shown.stdout or "0")) == (0, {"second": "✓"})


def test_run_waits_for_retries_and_enforces_timeouts(app):
    assert app.run("run", "patient", "app").returncode == 0
    assert app.marks() == ["flaky 1", "flaky 2", "flaky 3"]
    late = app.run("run", "hang", "app", "--timeout", 0.3)
    assert (late.returncode, "JobTimeout" in late.stderr.splitlines()[-1]) == (1, True)


MODULES = {
    "empty.py": "x = 1",
    "broken.py": "import os\nos.nothing",
    "typo.py": "def f(:",
    "needy.py": "import not_installed",
    "badcron.py": "from outpost import Cron\nCron('0 25 * * *')",
    "twin.py": "from outpost import *\nschedules = [Schedule('tick', Every(2), 'h')]",
    "hooks.py": "async def later(*arguments): ...\ndef lone(error): ...",
    "single.py": "from outpost import *\nschedules = Schedule('s', Every(2), 'h')",
}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["next", "0 25 * * *"], 'hour "25" is outside 0-23'),
        (["next", "@daily", "--time-zone", "Europe/Pariss"], "Europe/Paris"),
        (["next", "@daily", "--after", "soon"], '--after "soon" is not a timestamp'),
        (["schedular"], 'Did you mean "scheduler"'),
        (["scheduler", "apps"], 'there is no module "apps"'),
        (["scheduler", "app:schedule"], 'Did you mean "schedules"'),
        (["scheduler", "../app.py"], "is not an import path"),
        (["scheduler", "empty"], '"empty" declares nothing'),
        (["scheduler", "broken"], 'cannot import "broken" (broken.py, line 2): AttributeError'),
        (["scheduler", "typo"], "SyntaxError"),
        (["scheduler", "needy"], "No module named 'not_installed'"),
        (["scheduler", "badcron"], 'hour "25" is outside 0-23'),
        (["scheduler", "single"], "single.schedules must be a list"),
        (["scheduler", "app", "twin"], 'schedule "tick" is declared in both app and twin'),
        (["scheduler", "app", "--max-late-ms", "soon"], "--max-late-ms"),
        (["scheduler", "app", "--on-error", "app.hook"], "module:function"),
        (["scheduler", "app", "--redis-url", "http://:hunter2@localhost"], "redis://"),
        (["scheduler", "app", "--redis-url", "redis://:hunter2@localhost:port"], "port"),
        (["scheduler", "redis://:hunter2@localhost"], "--redis-url"),
        (["doctor", "redis://:hunter2@localhost"], "unexpected extra argument"),
        (["next", "redis://:hunter2@localhost"], "not understood"),
        (["worker", "app", "--burst", "--setup", "hooks:later"], "must not be async"),
        (["worker", "app", "--burst", "--on-error", "hooks:later"], "must not be async"),
        (["worker", "app", "--burst", "--on-error", "hooks:lone"], "take (error, failure)"),
        (["worker"], "OUTPOST_MODULES"),
        (["worker", "twin"], "no handler or workflow"),
        (["worker", "app", "--concurrency", "0"], "--concurrency"),
        (["worker", "app", "--queue", "a/b"], 'queue "a/b"'),
        (["run", "pairs", "app"], 'Did you mean "pair"'),
        (["run", "pair", "app", "--input", "{day: 1}"], "--input is not JSON"),
        (["run", "pair", "app", "--input", "NaN"], "--input is not JSON"),
        (["run", "pair", "app", "--run-id", "r" * 257], "the limit is 256"),
    ],
    ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "",
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, cause):
    with Project(tmp_path) as project:
        for name, text in (MODULES | {"app.py": APP}).items():
            project.write(name, text)
        refused = project.run(*arguments)
    assert refused.returncode != 0
    assert cause in refused.stderr.splitlines()[-1]
    assert "Traceback" not in refused.stderr
    assert "hunter2" not in refused.stderr
    assert not (tmp_path / ".outpost").exists()


def test_an_unreachable_redis_at_start_is_an_error(app):
    url = f"redis://:hunter2@127.0.0.1:{free_port()}"
    refused = app.run("scheduler", "app", "--redis-url", url)
    assert (refused.returncode, "hunter2" in refused.stderr) == (1, False)
    assert "is unavailable" in refused.stderr.splitlines()[-1]


def test_an_evicting_redis_is_refused(app, redis):
    redis.config_set("maxmemory", "1gb")
    redis.config_set("maxmemory-policy", "allkeys-lru")
    assert "maxmemory-policy noeviction" in app.run("worker", "app").stderr
    assert redis.keys() == []


@pytest.mark.parametrize("command", ["scheduler", "worker"])
def test_inside_kubernetes_a_url_is_required(app, command):
    refused = app.run(command, "app", OUTPOST_REDIS_URL="", KUBERNETES_SERVICE_HOST="set")
    assert (refused.returncode, "OUTPOST_REDIS_URL" in refused.stderr) == (1, True)


@pytest.mark.parametrize(
    "path", ["pack", "pack/", "pack.deep.work", "pack/deep/work.py", "pack.deep.work:it"]
)
def test_a_handler_is_found_by_any_form_of_its_path(project, path):
    project.write("pack/__init__.py")
    project.write("pack/also.py", "from pack.deep.work import it")
    project.write("pack/deep/work.py", "import outpost\nit = outpost.handler('it')(lambda ctx: 7)")
    assert project.run("run", "it", path).stdout == "7\n"


def test_modules_may_come_from_pyproject(app):
    app.write("pyproject.toml", '[tool.outpost]\nmodules = ["app"]')
    assert app.run("run", "pair").returncode == 0


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGHUP], ids=["Ctrl+C", "terminal closed"]
)
def test_dev_runs_the_example_on_the_embedded_redis_and_leaves_no_process(tmp_path, number):
    with Project(tmp_path) as project:
        dev = project.start("dev", "schedules", "workers", PYTHONPATH=str(REPOSITORY))
        job = dev.await_event("job_finished", status="success", schedule="disk-report")["job_id"]
        dev.await_event("slot_already_published")
        assert len({each["replica"] for each in dev.events("scheduler_started")}) == 2
        assert len(dev.events("slot_published", job_id=job)) <= 1
        assert dev.events("disk_report", job_id=job)
        servers = [
            each
            for each in psutil.process_iter(["cwd"])
            if str(tmp_path) in (each.info["cwd"] or "")
        ]
        assert any("redis" in each.name() for each in servers)

        family = dev.family()
        os.killpg(dev.pid, number)
        assert dev.wait() == 0
        eventually(lambda: not any(map(is_running, family + servers)))


def test_the_morning_job_finishes_a_failed_audit_and_passes_over_a_finished_one(
    store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUDIT_REPORTS", str(reports := tmp_path / "reports"))
    (tmp_path / "good.py").write_text("x = 1")
    (tmp_path / "bad.py").write_text("x = (")
    reports.write_text("a file, where the folder should be")
    replica = Replica(store, schedules, "00:30").to("01:00")
    work(store, audit)
    (tmp_path / "bad.py").write_text("mended = True")
    replica.to("05:59")
    work(store, audit)
    reports.unlink()
    for time in ("06:00", "2041-03-06T01:00", "2041-03-06T06:00"):
        replica.to(time)
        work(store, audit)

    assert [each[1] for each in outcomes(store, "nightly-audit")] == ["failed", "success"]
    assert [each[1] for each in outcomes(store, "morning-resume")] == ["success", "skipped"]
    # The resume did not check the files again.
    assert json.loads((reports / "2041-03-05.json").read_text())["bad.py"]["problem"]
    assert not json.loads((reports / "2041-03-06.json").read_text())["bad.py"]["problem"]
