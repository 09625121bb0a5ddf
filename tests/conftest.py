import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

import outpost
from tests.support.postgres import SEARCH_PATH, running_postgres
from tests.support.programs import require
from tests.support.project import Project
from tests.support.redis_server import RedisServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores SIGINT, and nohup SIGHUP. So would the commands that tests signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # a handler, unlike SIG_IGN, is not inherited


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    """A developer's own settings must never point a test at their Redis."""
    for name in list(os.environ):
        if name.startswith("OUTPOST_") and not name.startswith("OUTPOST_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def start_redis(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda *args: stack.enter_context(
            RedisServer(tmp_path_factory.mktemp("redis"), *args)
        )


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def redis(redis_server):
    return redis_server.client()


@pytest.fixture
def queue(redis_server):
    with outpost.connect(redis_server.url) as connected:
        yield connected


@pytest.fixture
def store(queue):
    return queue.store


@pytest.fixture
def project(tmp_path, redis_server):
    with Project(tmp_path / "project", redis_server.url) as made:
        yield made


@pytest.fixture(scope="session")
def postgres():
    with running_postgres(require("initdb", SEARCH_PATH)) as server:
        yield server


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
