import json
import subprocess
import sys

import pytest

from tests.support.project import REPOSITORY, Project


@pytest.fixture
def project(tmp_path):
    """With no Redis."""
    with Project(tmp_path / "project") as made:
        yield made


def test_check_finds_every_kind_of_mistake_at_once(project):
    project.write(
        "work.py",
        """
        import time, uuid
        from outpost import Cron, RqCall, Schedule, handler

        report = handler("report")(print)
        DAILY, PARIS = Cron("0 5 * * *"), "Europe/Paris"
        schedules = [
            Schedule("fine", DAILY, "report", lambda slot: str(slot), alerts="json://127.0.0.1"),
            Schedule("plain", DAILY, RqCall("a.b")),
            Schedule("no-function", DAILY, RqCall("shutil.disk_useage")),
            Schedule("mixed", DAILY, RqCall("a.b"), queue="mail"),
            Schedule("mails", DAILY, "report", queue="mail"),
            Schedule("shifts", Cron("30 2 * * *", PARIS, skipped_time="shift"), "report"),
            Schedule("typo", DAILY, "reprot"),
            Schedule("random", DAILY, "report", run_id=lambda slot: uuid.uuid4().hex),
            Schedule("clock", DAILY, "report", input=lambda slot: int(time.time())),
            Schedule("raises", DAILY, "report", input=lambda slot: slot.nope),
            Schedule("not-json", DAILY, "report", input=lambda slot: slot),
            Schedule("alert", DAILY, "report", alerts=["slakc://s3cret"]),
            Schedule("repeats", DAILY, "report", run_id=lambda slot: f"{slot:%Y-%m}"),
            Schedule("dst", Cron("30 2 * * *", time_zone=PARIS), "report"),
        ]
        stray = Schedule("stray", DAILY, "report")
        """,
    )

    done = project.run("check", "work", "--json")

    found = {e["subject"]: (e["level"], e["message"]) for e in json.loads(done.stdout)["findings"]}
    expected = {
        "typo": ("error", 'Did you mean "report"'),
        "no-function": ("warning", 'Did you mean "disk_usage"'),
        "mixed": ("error", "no worker runs both"),
        "stray": ("warning", "no list named `schedules`"),
        "random": ("error", "run_id gave two answers"),
        "clock": ("error", "input gave two answers"),
        "raises": ("error", "AttributeError"),
        "not-json": ("error", "input is not JSON"),
        "alert": ("error", "alert URL 1"),
        "repeats": ("warning", "have the run id"),
        "dst": ("warning", "02:30, which daylight saving skips"),
    }
    assert (done.returncode, found.keys()) == (1, expected.keys())
    for name, (level, words) in expected.items():
        assert found[name][0] == level and words in found[name][1]
    assert "s3cret" not in done.stdout + done.stderr
    assert not (project.folder / ".outpost").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("h = handler('h')(lambda: 1)", 'handler "h" takes ()'),
        ("w = Workflow('w'); w.task(key='t')(lambda ctx, day: 1)", "takes (ctx, day)"),
        ("w = Workflow('w'); w.task(condition=lambda: 1)(print)", "the condition of task"),
        ("h = handler('h')(wraps(lambda ctx, db: 1)(lambda ctx: 1))", "0 errors"),
        ("h = handler('h')(lambda ctx, limit=5: 1); d = handler('d')(dict)", "0 errors"),
    ],
)
def test_a_function_that_cannot_take_ctx_is_found_before_its_first_job(project, code, message):
    project.write("work.py", f"from functools import wraps\nfrom outpost import *\n{code}")

    assert message in project.run("check", "work").stdout


def test_a_module_named_like_one_of_pythons_is_explained(project):
    project.write("random.py", "from outpost import handler\nh = handler('h')(print)")
    command = [sys.executable, "-P", "-m", "outpost", "check", "random"]

    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)

    assert "give yours another name" in done.stdout


def test_a_warning_fails_only_a_strict_check(project):
    project.write(
        "work.py",
        """
        from outpost import Cron, Schedule, handler
        h = handler("h")(print)
        schedules = [Schedule("a", Cron("0 5 * * *"), "h", run_id="same")]
        """,
    )
    assert [project.run("check", "work", *more).returncode for more in ([], ["--strict"])] == [0, 1]


def test_check_reads_domain_files(project):
    example = REPOSITORY / "schedules/fleet/fleet.yaml"
    project.write("good.yaml", example.read_text())
    project.write("bad.yaml", example.read_text().replace(" schedules:", " schedulse:"))

    good, bad = project.run("check", "good.yaml"), project.run("check", "bad.yaml")

    assert good.returncode == 0 and "0 errors" in good.stdout, good.stdout + good.stderr
    assert bad.returncode == 1 and "bad.yaml:" in bad.stdout


@pytest.mark.parametrize("command", ["doctor", "list", "disable nightly", "trigger nightly"])
def test_a_command_in_the_wrong_folder_does_not_make_up_an_empty_redis(project, command):
    done = project.run(*command.split())

    assert done.returncode == 1 and "OUTPOST_REDIS_URL is not set" in done.stderr
    assert not (project.folder / ".outpost").exists()


def test_a_projects_modules_are_found_from_any_of_its_folders(project):
    project.write("pyproject.toml", '[tool.outpost]\nmodules = ["work", "fleet.yaml"]')
    project.write("work.py", "from outpost import handler\nh = handler('h')(print)")
    project.write("fleet.yaml", (REPOSITORY / "schedules/fleet/fleet.yaml").read_text())
    (inside := project.folder / "docs").mkdir()

    command = [sys.executable, "-m", "outpost", "check"]
    done = subprocess.run(command, cwd=inside, capture_output=True, text=True)

    assert done.returncode == 0 and "fleet._outbox" in done.stdout, done.stdout + done.stderr


def test_init_writes_a_project_that_checks_passes_its_test_and_runs(project):
    assert "not empty" in project.run("init").stderr
    (project.folder / "evidence.py").unlink()
    project.write(".gitignore", "mine\n")

    assert project.run("init").returncode == 0

    assert (project.folder / ".gitignore").read_text() == "mine\n"
    assert project.run("check", "--strict").returncode == 0
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project.folder, check=True)
    assert project.run("trigger", "nightly-report").returncode == 0
    assert project.run("worker", "--burst").returncode == 0
    assert "success" in project.run("log", "nightly-report").stdout
