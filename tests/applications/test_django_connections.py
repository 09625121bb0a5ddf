"""Django's connections to a real PostgreSQL, from every thread that a job can use."""

import psycopg
import pytest

from outpost import Retry
from tests.support.waiting import ended, eventually

JOBS = """
import asyncio, multiprocessing, os, threading, django, outpost
from django.conf import settings

url = __import__("urllib.parse").parse.urlsplit(os.environ["URL"])
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
database |= {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": int(os.environ["AGE"])}
settings.configure(
    DATABASES={"default": database | {"CONN_HEALTH_CHECKS": True}},
    INSTALLED_APPS=["django.contrib.contenttypes"],
)
django.setup()

from asgiref.sync import sync_to_async
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import close_old_connections, connection, transaction
from evidence import mark, wait_for

call_command("migrate", verbosity=0)

def fresh_connections(ctx):
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()

recipe = os.environ["RECIPE"] and outpost.around_job(fresh_connections)
plain = outpost.handler("plain")(lambda ctx: ContentType.objects.count())

@outpost.handler
async def awaited(ctx):
    return await ContentType.objects.acount() + await asyncio.to_thread(plain, ctx)

wide = outpost.Workflow("wide", concurrency=2)
for number in range(6):
    wide.task(key=f"plain-{number}")(plain.function)
    wide.task(key=f"awaited-{number}")(awaited.function)

@outpost.handler
def many_threads(ctx):
    for _ in range(150):
        (thread := threading.Thread(target=plain, args=[ctx])).start()
        thread.join()
    with connection.cursor() as cursor:
        return cursor.execute("SELECT count(*) FROM pg_stat_activity").fetchone()[0]

def lose_connection(ctx):
    if ctx.attempt == 1:
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return ContentType.objects.count()

retried = outpost.Workflow("retried")
retried.task(key="task", retry=outpost.Retry(2))(lose_connection)

def write_audit():
    with transaction.atomic():
        ContentType.objects.create(app_label="audit", model="first")
        mark("writing")
        wait_for("gate")
        ContentType.objects.create(app_label="audit", model="second")

async def audit():
    await asyncio.to_thread(wait_for, "returned")
    try:
        await sync_to_async(write_audit)()
    finally:
        mark("ended")

@outpost.handler
async def leave_audit(ctx):
    await ContentType.objects.acount()
    audit.task = asyncio.create_task(audit())

forking = outpost.Workflow("forking", concurrency=2)
forking.task(key="audit")(lambda ctx: write_audit())

@forking.task
def report(ctx):
    wait_for("fork")
    django.db.connections.close_all()
    (process := multiprocessing.Process(target=plain, args=[ctx])).start()
    process.join()
    open("gate", "w").close()

neighbours = outpost.Workflow("neighbours", concurrency=2)

@neighbours.task
def recovers(ctx):
    pinged = []
    try:
        connection.cursor().execute("SELECT nothing")
    except django.db.ProgrammingError:
        connection.is_usable = lambda: pinged.append(True) or True
    open("recovered", "w").close()
    wait_for("retried")
    return pinged

@neighbours.task(retry=outpost.Retry(2))
def fails(ctx):
    wait_for("recovered")
    assert ctx.attempt == 2
    open("retried", "w").close()
"""
OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture
def start(project, postgres):
    url = postgres.create_database()
    project.write("jobs.py", JOBS)
    with psycopg.connect(url, autocommit=True) as database:

        def start(age, recipe=""):
            project.start("worker", "jobs", URL=url, AGE=str(age), RECIPE=recipe)
            return database

        yield start


@pytest.mark.parametrize(("age", "recipe"), [(0, "own hook"), (0, ""), (600, "")])
def test_jobs_reconnect_after_the_database_dropped_them_and_pile_nothing_up(
    queue, start, age, recipe
):
    database = start(age, recipe)
    for number in range(3):
        for name in ("plain", "awaited", "wide"):
            queue.publish(id=f"{name}-{number}", handler=name)
            assert ended(queue, f"{name}-{number}").error is None
        (left,) = database.execute(f"SELECT count(*) {OTHERS}").fetchone()
        assert left <= 5
        if not age:
            eventually(lambda: database.execute(f"SELECT count(*) {OTHERS}").fetchone() == (0,), 5)
        database.execute(f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")


def test_a_tasks_retry_gets_a_new_connection(queue, start):
    start(0)
    queue.publish(id="j", handler="retried", retry=Retry(1))
    assert ended(queue, "j").error is None


def test_the_connections_of_ended_threads_are_closed_within_a_job(queue, start):
    start(0)
    queue.publish(id="j", handler="many_threads")
    assert ended(queue, "j", 60).result < 20


def test_what_an_earlier_job_left_running_keeps_its_transaction(queue, project, start):
    database = start(0)
    queue.publish(id="first", handler="leave_audit")
    assert ended(queue, "first").error is None
    project.write("returned")
    project.await_mark("writing")
    queue.publish(id="next", handler="plain")
    assert ended(queue, "next").error is None
    project.write("gate")
    project.await_mark("ended")
    written = "SELECT count(*) FROM django_content_type WHERE app_label = 'audit'"
    assert database.execute(written).fetchone() == (2,)


def test_a_forked_process_leaves_the_connections_of_its_parents_threads_open(queue, project, start):
    start(0)
    queue.publish(id="j", handler="forking")
    project.await_mark("writing")
    project.write("fork")
    assert ended(queue, "j").error is None


def test_a_failed_task_does_not_use_the_connection_of_a_task_beside_it(queue, start):
    start(0)
    queue.publish(id="j", handler="neighbours")
    assert ended(queue, "j").result == {"recovers": []}


def test_django_that_is_imported_but_never_configured_does_no_harm(queue, project):
    project.write(
        "jobs.py", "import django.db.backends.base.base, outpost\nh = outpost.handler('h')(id)"
    )
    queue.publish(id="j", handler="h")
    project.run("worker", "jobs", "--burst")
    assert (queue.job("j").status, queue.job("j").attempts) == ("success", 1)
