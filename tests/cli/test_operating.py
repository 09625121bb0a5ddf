import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from datetime import timedelta

import click
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from outpost import Cron, Schedule
from outpost.cli import main
from outpost.testing import Sandbox
from tests.operations.work import breaks, hourly, pipeline, works
from tests.support.waiting import eventually

HOSTILE = "[red]x[/red] \x1b[2J\x1b]0;title\x07 \u202e 表格\nsecond line " + "long " * 40
WORK = """
    from evidence import mark, wait_for
    from outpost import Cron, Schedule, handler

    @handler
    def job(ctx):
        mark(f"began {ctx.job_id}")
        if ctx.input == "hang":
            wait_for("never")
        return 1 / ctx.input

    YEARLY = Cron("0 0 1 1 *")
    schedules = [
        Schedule("coded", YEARLY, "job", input=lambda slot: 4),
        Schedule("bad", YEARLY, "job", input=0),
        Schedule("slow", YEARLY, "job", input="hang"),
    ]
"""


@pytest.fixture
def box(monkeypatch):
    """Three hours of history, up to now."""
    with Sandbox() as made:
        made.clock.set(made.clock() - timedelta(hours=3))
        made.add(works, breaks, pipeline([], ["broken"]), hourly("flow", "pipeline"))
        made.add(hourly("fine"), hourly("worst", "breaks", input=HOSTILE, description=HOSTILE))
        made.advance(hours=3)
        monkeypatch.setenv("OUTPOST_REDIS_URL", made.url)
        yield made


def cli(*arguments, code=0):
    result = CliRunner(mix_stderr=False).invoke(main, arguments, catch_exceptions=False, color=True)
    assert result.exit_code == code, result.stdout + result.stderr
    return result


def data(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code).stdout)


def on_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
    environment = os.environ | {"COLUMNS": str(columns)}
    command = [sys.executable, "-m", "outpost", *arguments]
    with subprocess.Popen(command, stdout=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while chunk := screen.read(4096):
                output += chunk
    return output.decode()


def test_list_puts_trouble_first(box):
    assert [row.split()[0] for row in cli("list").stdout.splitlines()][1:] == [
        "flow",
        "worst",
        "fine",
    ]
    assert [each["name"] for each in data("list", "f", "--troubled")["items"]] == ["flow"]
    assert "No schedule matches" in cli("list", "--domain", "fleet").stderr


@pytest.mark.parametrize("arguments", [["list"], ["log", "worst"]])
def test_a_table_fits_a_narrow_terminal(box, arguments):
    screen = on_terminal(80, *arguments)

    assert "fail" in screen and "\x1b[31m" in screen and "\x1b[2J" not in screen
    assert max(map(cell_len, click.unstyle(screen).splitlines())) <= 80


def test_users_text_is_shown_and_never_obeyed(box):
    job = box.queue.history("worst")[0].job_id
    for arguments in (["show", "worst"], ["log", "worst"], ["inspect", job]):
        output = cli(*arguments).stdout
        assert "[red]x[/red] \\x1b[2J" in output
        assert not any(each in output for each in ("\x1b[2J", "\x1b]", "\x07", "\u202e"))
    assert data("show", "worst")["description"] == HOSTILE


def test_log_filters_and_says_how_to_go_on(box):
    assert data("log", "fine", "--status", "failed")["total"] == 0
    assert len(data("log", "fine", "--since", "90m")["items"]) in (1, 2)
    assert "--offset 1" in cli("log", "fine", "--limit", "1").stderr
    box.queue.publish(id="mail-7", handler="works")
    assert "mail-7" in cli("log", "--one-off").stdout


def test_inspect_takes_a_run_id_or_a_job_id(box):
    flow, plain = (box.queue.history(name)[0] for name in ("flow", "fine"))

    assert data("inspect", flow.run_id) == data("inspect", flow.job_id)
    assert "Traceback of load" in cli("inspect", flow.run_id).stdout
    assert data("inspect", plain.run_id)["jobId"] == plain.job_id


def test_a_schedules_name_or_a_run_id_stands_for_its_last_job(box):
    latest, earlier = box.queue.history("flow")[:2]

    assert data("inspect", "flow") == data("inspect", latest.job_id)
    assert cli("retry", "flow").stdout.strip() == latest.job_id
    assert cli("retry", earlier.run_id).stdout.strip() == earlier.job_id
    assert data("cancel", "flow")["jobId"] == latest.job_id


def test_unquoted_cron_text_is_explained():
    assert "Put quotes around" in cli("next", "0", "2", "*", "*", "*", code=2).stderr


def test_doctor_notices_what_rq_scheduler_still_holds(box):
    box.queue.store.call("ZADD", "rq:scheduler:scheduled_jobs", 1, "left-behind")

    found = CliRunner().invoke(main, ["doctor"]).stdout

    assert "rq-scheduler" in found and "holds 1 of its own" in found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "fien"], 'Did you mean "fine"'),
        (["disable", "flwo"], 'Did you mean "flow"'),
        (["trigger", "wrost"], 'Did you mean "worst"'),
        (["trigger", "local.x"], "only `outpost local`"),
        (["trigger", "fine", "--timeout", "nan"], "--timeout must be seconds"),
        (["show", "a\x1b[2J"], "unprintable"),
        (["log", "fine", "--since", "soon"], "not a date"),
        (["retry", "nope"], "no job"),
        (["cancel", "nope"], "no job"),
        (["inspect", "nope"], "no job, run or schedule"),
        (["retry", "flwo"], 'Did you mean "flow"'),
        (["retry", "fine"], "succeeded"),
        (["backfill", "fine", "--from", "1d", "--to", "2d"], "is before"),
        (["backfill", "fine", "--from", "999d", "--yes"], "at most 1,000"),
    ],
)
def test_a_mistake_exits_1_with_its_cause(box, arguments, message):
    assert message in cli(*arguments, code=1).stderr


def test_a_backfill_previews_and_publishes_only_when_told(box):
    arguments = ("backfill", "fine", "--from", "12h")
    planned = data(*arguments, "--dry-run")
    refused = cli(*arguments, code=1)
    assert "reaches back to" in refused.stdout and "Add --yes" in refused.stderr
    assert box.queue.history("fine", status="queued") == []

    done = data(*arguments, "--yes")

    assert (planned["preview"], done["preview"]) == (True, False)
    assert len(box.queue.history("fine", status="queued")) == len(done["slots"]) >= 8


def test_disable_and_enable_say_whether_they_changed_anything(box):
    assert "is now disabled" in cli("disable", "fine").stdout
    assert data("disable", "fine") == {"name": "fine", "enabled": False, "changed": False}
    assert data("enable", "fine")["changed"]


def test_a_shell_completes_commands_and_names_and_starts_no_redis(box, project):
    def complete(words, **environment):
        command = "from outpost.cli import main; main(prog_name='outpost')"
        environment |= {"_OUTPOST_COMPLETE": "bash_complete", "COMP_WORDS": words}
        environment["COMP_CWORD"] = str(words.count(" "))
        output = subprocess.check_output(
            [sys.executable, "-c", command], env=os.environ | environment, cwd=project.folder
        )
        return [row.partition(",")[2] for row in output.decode().split()]

    assert complete("outpost ba") == ["backfill"]
    assert complete("outpost trigger f") == ["fine", "flow"]
    assert complete("outpost log f", OUTPOST_REDIS_URL="") == []
    assert not (project.folder / ".outpost").exists()


def test_trigger_retry_and_cancel_against_a_real_worker(project, queue):
    project.write("work.py", WORK)
    project.start("worker", "work")

    good = project.run("trigger", "coded", "work", "--wait", "--json")
    assert (good.returncode, json.loads(good.stdout)["entry"]["result"]) == (0, 0.25)
    assert "name the module" in project.run("trigger", "coded").stderr

    assert 'Did you mean "slow"' in project.run("trigger", "slwo", "work").stderr

    bad = project.run("trigger", "bad", "--wait", OUTPOST_MODULES="work")
    assert bad.returncode == 1 and "ZeroDivisionError" in bad.stdout
    failed = queue.history("bad")[0].job_id
    assert project.run("retry", failed, "--wait").returncode == 1
    assert project.marks().count(f"began {failed}") == 2

    slow = project.run("trigger", "slow", "work").stdout.strip()
    project.await_mark(f"began {slow}")
    assert "ended as cancelled" in project.run("cancel", slow, "--wait").stdout


def test_doctor_finds_what_is_missing_and_then_passes(project, queue, redis_server):
    def levels(code):
        found = data("doctor", "--redis-url", redis_server.url, code=code)["findings"]
        return {each["subject"]: each["level"] for each in found}

    project.write("work.py", WORK)
    queue.schedules.put(Schedule("a", Cron("0 0 1 1 *"), "job", input=1, queue="mail"))
    queue.trigger("a")
    before = levels(1)
    assert (before["Schedulers"], before["Queue mail"], before["Clock"]) == ("error", "error", "ok")

    project.start("scheduler")
    project.start("worker", "work", "--queue", "mail")
    eventually(lambda: queue.history("a", status="success"))
    project.processes[0].await_event("scheduler_started")
    assert {levels(0)[each] for each in ("Schedulers", "Workers", "Queue mail")} == {"ok"}


def test_doctor_reports_a_redis_that_evicts_or_is_gone(start_redis, tmp_path):
    evicting = start_redis("--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru")

    assert "noeviction" in cli("doctor", "--redis-url", evicting.url, code=1).stdout
    assert not data("doctor", "--redis-url", f"unix://{tmp_path}/none", code=1)["ok"]
