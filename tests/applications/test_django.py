import shutil
import sqlite3
import sys
import textwrap
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from outpost.operations import fleet
from tests.support.waiting import ended, eventually

ZONES = {"paris": "Europe/Paris", "tokyo": "Asia/Tokyo", "nepal": "Asia/Kathmandu"}
WORKER = ("worker", "shop.jobs", "--setup", "shop.hooks:setup")


@pytest.fixture
def shop(project):
    shutil.copytree(Path(__file__).with_name("shop"), project.folder / "shop")
    manage(project, "migrate", "--run-syncdb")
    return project


def manage(shop, *arguments):
    command = [sys.executable, "-m", "django", *arguments]
    process = shop.spawn(command, DJANGO_SETTINGS_MODULE="shop.settings")
    assert process.wait(60) == 0, process.output


def in_django(shop, code):
    manage(shop, "shell", "-c", f"from shop.tenants.models import Tenant\n{textwrap.dedent(code)}")


def rows(shop, query, *values):
    with closing(sqlite3.connect(shop.folder / "shop.sqlite3", timeout=60)) as database:
        return database.execute(query, values).fetchall()


def slots(shop, tenant, after=0):
    query = "SELECT slot FROM tenants_report WHERE tenant = ? AND slot > ? ORDER BY slot"
    return [slot for slot, in rows(shop, query, tenant, after)]


def test_tenants_schedules_follow_the_orm_while_two_replicas_run(shop, queue):
    shop.start(*WORKER, "--concurrency", 2)
    for replica in [shop.start("scheduler") for _ in range(2)]:
        replica.await_event("scheduler_started")
    in_django(
        shop,
        f"""
        for slug, zone in {ZONES}.items():
            Tenant.objects.create(slug=slug, when="every 1s", zone=zone)
        """,
    )
    eventually(lambda: all(len(slots(shop, tenant)) >= 2 for tenant in ZONES))
    assert len(fleet.replicas(queue.store)) == 2

    far = datetime.now(ZoneInfo(ZONES["nepal"])) + timedelta(hours=6)
    in_django(
        shop,
        f"""
        Tenant(slug="paris", when="every 2s", zone="America/Chicago").save()
        Tenant(slug="nepal", when="0 {far.hour} * * *", zone="Asia/Kathmandu").save()
        Tenant.objects.get(slug="tokyo").delete()
        """,
    )
    edited = time.time()
    eventually(lambda: len(slots(shop, "paris", edited)) >= 3)

    assert all((b - a) % 2 == 0 for a, b in pairwise(slots(shop, "paris", edited)))
    assert slots(shop, "tokyo", edited) == slots(shop, "nepal", edited) == []
    assert [each.name for each in queue.schedules.list()] == ["report.nepal", "report.paris"]
    upcoming = queue.schedules.get("report.nepal").when.next(datetime.now(UTC))
    assert (upcoming.minute, upcoming.astimezone(far.tzinfo).hour) == (15, far.hour)
    reports = rows(shop, "SELECT tenant, slot, zone, had_connection FROM tenants_report")
    assert len({each[:2] for each in reports}) == len(reports)
    assert {(each[0], each[2]) for each in reports} == {
        *ZONES.items(),
        ("paris", "America/Chicago"),
    }
    assert not any(each[3] for each in reports)


def test_on_error_hears_an_exception_a_timeout_and_a_crash(shop, queue):
    queue.publish(id="raise", handler="misbehave")
    queue.publish(id="hang", handler="misbehave", input="hang", timeout=0.3)
    queue.publish(id="crash", handler="misbehave", input="crash")
    shop.start(*WORKER, "--on-error", "shop.hooks:on_error")

    assert {ended(queue, job, 60).status for job in ("raise", "hang", "crash")} == {"failed"}
    query = "SELECT job_id, error FROM tenants_incident ORDER BY job_id"
    eventually(lambda: len(rows(shop, query)) >= 3)
    assert rows(shop, query) == [
        ("crash", "WorkerLost"),
        ("hang", "JobTimeout"),
        ("raise", "DoesNotExist"),
    ]


def test_without_setup_the_worker_names_the_line_that_needs_it(shop):
    done = shop.run("worker", "shop.jobs")

    assert done.returncode == 1
    assert "models.py" in done.stderr and "Traceback" not in done.stderr
