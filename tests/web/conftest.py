from contextlib import closing

import httpx
import pytest

from tests.support.project import Project
from tests.support.redis_server import RedisServer

ADMIN, READ = "admin-token-0123456789", "read-token-0123456789"
MARKUP = '<img src=x id="planted"><script>document.title="planted"</script>'
APP = f"""
import os
from evidence import mark, wait_for
from outpost import Cron, Outcome, Schedule, Workflow, handler

MARKUP = {MARKUP!r}
close = Workflow("close")

@close.task()
def gather(ctx):
    mark("gather " + ctx.job_id)
    return MARKUP

@close.task(after=[gather])
def charge(ctx):
    if not os.path.exists("mended"):
        raise ConnectionError("the gateway is down " + MARKUP)

@handler
def echo(ctx):
    return ctx.input

@handler
def hang(ctx):
    wait_for("never")

@handler
def count(ctx):
    return Outcome("partial", dict(processed=12, succeeded=10, failed=2, skipped=0), "2 failed")

YEARLY = Cron("0 0 1 7 *")
schedules = [
    Schedule("close", YEARLY, "close", input=MARKUP, description=MARKUP),
    Schedule("echo", YEARLY, "echo", input={{"text": MARKUP}}, alerts=["json://127.0.0.1:1/hush"]),
    Schedule("hang", YEARLY, "hang"),
    Schedule("fleet.inspect", YEARLY, "count", domain="fleet"),
]
"""


def client(port, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    base = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=base, headers=headers, timeout=70, trust_env=False)


def serve(project, *arguments):
    process = project.start(
        "serve", "--port", 0, *arguments, OUTPOST_ADMIN_TOKEN=ADMIN, OUTPOST_READ_TOKEN=READ
    )
    return process, process.await_event("serve_started")["port"]


class Running:
    """A scheduler, a worker and a server."""

    def __init__(self, project):
        self.project = project
        self.url = project.environment["OUTPOST_REDIS_URL"]
        project.write("app.py", APP)
        self.scheduler = project.start("scheduler", "app", "--probe-port", 0)
        self.worker = project.start("worker", "app", "--concurrency", 3, "--probe-port", 0)
        self.server, self.port = serve(project, "app", "--probe-port", 0)
        self.scheduler.await_event("scheduler_started")
        self.worker.await_event("worker_started")
        self.admin = client(self.port, ADMIN)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with RedisServer(folder / "redis") as redis, Project(folder / "project", redis.url) as project:
        project.environment["OUTPOST_PROBE_HOST"] = "127.0.0.1"
        running = Running(project)
        with closing(running.admin):
            yield running
