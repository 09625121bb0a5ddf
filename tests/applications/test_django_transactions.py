"""Work that a rollback on a real PostgreSQL has undone is never passed off as done."""

import psycopg
import pytest

from tests.support.waiting import ended

JOBS = """
import os, django, outpost
from contextlib import nullcontext
from django.conf import settings
from django.db import connection, transaction

url = __import__("urllib.parse").parse.urlsplit(os.environ["URL"])
database = {"NAME": url.path[1:], "USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(DATABASES={"default": database | {"ENGINE": "django.db.backends.postgresql"}})
django.setup()

def charge(writes=True):
    with open("charges", "a") as charges:
        charges.write("x")
    connection.cursor().execute("INSERT INTO paid VALUES (1)" if writes else "SELECT 1")

def workflow(function):
    globals()[function.__name__ + "_flow"] = flow = outpost.Workflow(function.__name__)
    flow.task(key="t", retry=outpost.Retry(3))(function)

@workflow
def rolled_back(ctx):
    with transaction.atomic():
        ctx.step("pay", charge)
        assert ctx.attempt > 1

@workflow
def own_retry_loop(ctx):
    for fails in (True, False):
        try:
            with transaction.atomic():
                ctx.step("pay", charge)
                assert not fails
        except Exception:
            pass

@workflow
def committed(ctx):
    with transaction.atomic():
        ctx.step("pay", charge)
        ctx.step("pay", charge)
    ctx.step("pay", charge)
    assert ctx.attempt > 1

@workflow
def inside_the_step(ctx):
    ctx.step("pay", transaction.atomic(charge))
    assert ctx.attempt > 1

@workflow
def only_reads(ctx):
    with transaction.atomic():
        ctx.step("pay", lambda: charge(writes=False))
        assert ctx.attempt > 1

@workflow
def wrapped(ctx):
    charge()

@outpost.handler
def wrapped_handler(ctx):
    charge()

@outpost.around_job
def in_a_transaction(ctx):
    with transaction.atomic() if ctx.handler.startswith("wrapped") else nullcontext():
        yield
"""


@pytest.mark.parametrize(
    ("handler", "error", "charges", "rows"),
    [
        ("rolled_back", 'step "pay" wrote in a transaction', 1, 0),
        ("own_retry_loop", 'step "pay" wrote in a transaction', 1, 0),
        ("wrapped", "an around_job has opened a transaction", 0, 0),
        ("committed", None, 1, 1),
        ("inside_the_step", None, 1, 1),
        ("only_reads", None, 1, 0),
        ("wrapped_handler", None, 1, 1),
    ],
)
def test_a_job_succeeds_only_if_its_writes_stand(
    queue, project, postgres, handler, error, charges, rows
):
    url = postgres.create_database()
    project.write("jobs.py", JOBS)
    project.write("charges")
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("CREATE TABLE paid (invoice integer)")
        project.start("worker", "jobs", URL=url)
        queue.publish(id="j", handler=handler)
        entry = ended(queue, "j")
        assert database.execute("SELECT count(*) FROM paid").fetchone() == (rows,)
    assert entry.status == ("failed" if error else "success")
    assert not error or error in entry.error
    assert (project.folder / "charges").read_text().count("x") == charges
