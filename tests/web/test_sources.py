"""Schedules that are not declared in Python, through the API and in a browser."""

import shutil

from tests.support.project import REPOSITORY, Project
from tests.support.waiting import eventually
from tests.web.browser import shows, signed_in
from tests.web.conftest import ADMIN, MARKUP, client, serve
from tests.web.test_api import conforming

ONE = "/{domain}/schedules/{name}"


def succeed(project, *arguments):
    done = project.run(*arguments)
    assert done.returncode == 0, done.stderr


def test_a_domain_file_runs_over_http_and_shows_its_records(project):
    for name in ("fleet.yaml", "records.yaml"):
        shutil.copy(REPOSITORY / "schedules" / "fleet" / name, project.folder)
    project.environment |= {
        "DATABASE_URL": "sqlite:///fleet.sqlite",
        "FLEET_EMAIL_URL": "file:email.jsonl",
        "FLEET_SMS_URL": "file:sms.jsonl",
    }
    succeed(project, "domain", "init", "fleet.yaml", "--records", "records.yaml")
    scheduler = project.start("scheduler", "fleet.yaml")
    project.start("worker", "fleet.yaml")
    _, port = serve(project)
    scheduler.await_event("scheduler_started")

    base = "/api/v1/fleet/schedules"
    with client(port, ADMIN) as http:
        listed = conforming(http.get(base), "/{domain}/schedules")["items"]
        assert "fleet.permitRenewals" in [each["name"] for each in listed]
        ran = conforming(http.post(f"{base}/openServices/run?wait=60"), f"{ONE}/run")
        log = http.get(f"{base}/openServices/log?since=2026-01-01&status=success")
        assert ran["entry"] in conforming(log, f"{ONE}/log")["items"]
        counts = [ran["entry"]["result"][name] for name in ("processed", "succeeded", "failed")]
        assert counts == [2, 1, 0]
        assert conforming(http.get(f"{base}/openServices"), ONE)["statistics"]["successRate"] == 1
    assert "needs a service" in (project.folder / "email.jsonl").read_text()

    with signed_in(port) as page:
        shows(page, "[id='schedule-fleet.openServices']", "2 records")
        page.click("text=fleet.escalateServices")
        page.click("#run")
        shows(page, ".entries", "1 record · 1 succeeded")
        page.click(".entries a")
        shows(page, "#records", "Processed")


def test_a_local_job_is_watched_and_stopped_over_http_but_never_started(tmp_path):
    with Project(tmp_path) as project:
        project.environment["OUTPOST_HOME"] = str(tmp_path / "home")
        project.write("home/scripts/disk.sh", f"echo 'one\n{MARKUP}'; exit 3")
        project.write("home/scripts/slow.sh", "sleep 600")
        server, port = serve(project)
        for name, when in (("disk", "2020-01-01T00:00"), ("slow", "every 2h")):
            flags = ("--name", name, "--schedule", when, "--script", f"{name}.sh")
            succeed(project, "local", "create", *flags)

        base = "/api/v1/local/schedules"
        with client(port, ADMIN) as http:
            assert http.get(f"{base}?health=overdue").json()["total"] == 1
            assert project.run("local", "tick", "--execute").returncode == 1
            disk = conforming(http.get(base), "/{domain}/schedules")["items"][0]
            assert (disk["state"], disk["health"]) == ("ended", "failing")
            assert http.post(f"{base}/disk/run").status_code == 403
            assert http.post(f"/api/v1/jobs/{disk['last']['jobId']}/retry").status_code == 403
            assert conforming(http.get(f"{base}/disk"), ONE)["statistics"]["entries"] == 1

            run = project.start("local", "run", "slow", "--execute")
            log = lambda: http.get(f"{base}/slow/log").json()["items"]  # noqa: E731
            [running] = eventually(log, 30)
            assert http.post(f"/api/v1/jobs/{running['jobId']}/cancel").status_code == 200
            assert run.wait(50) == 1
            assert [each["status"] for each in log()] == ["cancelled"]

        with signed_in(port) as page:
            shows(page, "#attention", "the script exited with status 3")
            assert "No scheduler" not in page.inner_text("#attention")
            page.click("#attention >> text=Open job")
            shows(page, "#result", MARKUP)
            assert page.locator("[data-post]").count() == 0
            page.goto("/schedules/local.slow")
            shows(page, "#definition", "slow.sh")
            assert page.locator("#run, #open-backfill").count() == 0
            page.click("#disable")
            shows(page, "h1", "disabled")
        assert server.stop() == 0
