import json
import logging
import math
import os
import pty
import re
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import structlog
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.contextvars import bound_contextvars

from outpost.model.errors import InvalidInput
from outpost.model.logs import configure_logging, ensure_logging
from outpost.model.passwords import hide_passwords

PRELUDE = """
import os, structlog
from outpost.model.logs import configure_logging
configure_logging("info", "auto")
log = structlog.get_logger()
"""


@pytest.fixture(autouse=True)
def _restore_logging():
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    structlog.contextvars.clear_contextvars()
    yield
    root.handlers[:] = handlers
    root.setLevel(level)
    logging.captureWarnings(False)
    structlog.reset_defaults()


@pytest.fixture
def log():
    configure_logging("info", "json")
    return structlog.get_logger()


@pytest.fixture
def lines(capsys):
    def read():
        captured = capsys.readouterr()
        assert captured.out == ""
        return [json.loads(line, parse_constant=pytest.fail) for line in captured.err.splitlines()]

    return read


def test_a_line_has_its_event_level_time_and_fields(log, lines):
    before = datetime.now(UTC).replace(microsecond=0)
    log.warning("slot_missed", slot=datetime(2026, 9, 29, 11, tzinfo=UTC), note="a\nb é")
    [line] = lines()
    assert before <= datetime.fromisoformat(line.pop("timestamp")) <= datetime.now(UTC)
    assert line == {
        "event": "slot_missed",
        "level": "warning",
        "slot": "2026-09-29T11:00:00+00:00",
        "note": "a\nb é",
    }


def test_the_jobs_context_reaches_what_a_handler_logs(log, lines):
    with bound_contextvars(schedule="invoices", job_id="j1"):
        log.info("started")
        logging.getLogger("billing").info("sent %d", 3, extra={"customer": "c7"})
    log.info("idle")
    started, sent, idle = lines()
    assert started["job_id"] == sent["job_id"] == "j1"
    assert (sent["event"], sent["logger"], sent["customer"]) == ("sent 3", "billing", "c7")
    assert "job_id" not in idle


def test_configuring_again_moves_the_level_and_doubles_nothing(log, lines):
    log.debug("hidden")
    logging.debug("hidden")
    logging.getLogger().addHandler(logging.StreamHandler())
    configure_logging("DEBUG", "json")
    log.debug("ours")
    logging.debug("theirs")
    assert [line["event"] for line in lines()] == ["ours", "theirs"]


def test_an_applications_own_set_up_is_kept(lines):
    structlog.reset_defaults()
    handlers = logging.getLogger().handlers[:]
    ensure_logging()
    structlog.get_logger().info("ours")
    assert [line["event"] for line in lines()] == ["ours"]
    assert logging.getLogger().handlers == handlers
    structlog.configure(processors=[theirs := structlog.processors.KeyValueRenderer()])
    ensure_logging()
    assert structlog.get_config()["processors"] == [theirs]


@pytest.mark.parametrize("format", ["json", "console"])
def test_a_traceback_shows_no_local_variable(capsys, format):
    configure_logging("info", format)
    token = "hunter" + "2"
    try:
        raise KeyError(len(token))
    except KeyError:
        structlog.get_logger().exception("failed")
        logging.exception("failed")
    output = capsys.readouterr().err
    assert output.count("Traceback") == output.count("KeyError: 7") == 2
    assert token not in output


@pytest.mark.parametrize("format", ["json", "console"])
@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@localhost:6379/0",
        'rediss://app:x/"y\\#?@hunter2@localhost',
        "redis://:my hunter2@localhost",
        "redis://hunter2@localhost",
        "http://localhost:8000/check?target=redis://:hunter2@localhost",
        pytest.param("rediss://app:" + "hunter2" * 1000 + "@localhost", id="long-token"),
        "postgresql+psycopg://app:hunter2@localhost/db",
        "smtp://ops@example.com:hunter2@localhost",
        "unix:///run/redis.sock?db=1&password=a&hunter2",
        "redis+sentinel://localhost:1,localhost:2/main?sentinel_password=x@hunter2",
    ],
)
def test_a_password_reaches_no_line(capsys, format, url):
    configure_logging("info", format)
    log = structlog.get_logger()
    log.info(f"using {url} now", url=url, nested={url: [url]}, raw=url.encode())
    logging.warning("using %s", url)
    with bound_contextvars(input=url):
        log.error("failed", exc_info=OSError(url), error=OSError(url))
    output = capsys.readouterr().err
    assert "hunter2" not in output
    assert "using" in output
    assert "***" in output


@pytest.mark.parametrize(
    "text",
    [
        "redis://localhost:6379/0 is down, tell ops@example.com",
        "redis://[::1]:6379 is down, tell ops@example.com",
        "http://localhost:8000/users?email=ops@example.com",
        "https://example.com/@ops",
    ],
)
def test_a_url_without_a_password_is_untouched(text):
    assert hide_passwords(text) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from("Zq19/?#@:&=%[]\"'\\+"), max_size=12))
def test_any_password_is_hidden_and_the_rest_is_kept(password):
    text = f"cannot reach redis://app:{password}@localhost:6379/0 after 3 tries"
    assert hide_passwords(text) == "cannot reach redis://app:***@localhost:6379/0 after 3 tries"


def test_no_value_breaks_a_line_or_raises(log, lines):
    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    log.info("odd", late=math.inf, loop=loop, keys={(1, 2): 3}, broken=Broken(), text="\ud800", n=1)
    [line] = lines()
    assert (line["late"], line["loop"], line["broken"]) == ("inf", "[[...]]", "<Broken>")
    assert (line["keys"], line["n"]) == ("{(1, 2): 3}", 1)


def test_text_cannot_forge_a_console_line_or_drive_the_terminal(capsys):
    configure_logging("info", "console")
    structlog.get_logger().info("one\ntwo", run_id="\x1b[2J\r")
    [line] = capsys.readouterr().err.splitlines()
    assert re.search(r"one\\ntwo +run_id=\\x1b\[2J\\x0d", line)


def test_a_terminal_gets_readable_lines():
    reader, terminal = pty.openpty()
    code = PRELUDE + "log.info('ready', queue='mail')"
    subprocess.run([sys.executable, "-c", code], stderr=terminal, check=True)
    output = re.sub(r"\x1b\[\d+m", "", os.read(reader, 4096).decode())
    os.close(reader)
    os.close(terminal)
    assert re.search(r"\[info *\] ready +queue=mail", output)


def test_processes_that_share_a_pipe_write_whole_lines():
    code = """
children = [os.fork() for _ in range(2)]
for n in range(300):
    log.info("job", pad="x" * 1000)
"""
    ran = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, check=True)
    assert [json.loads(line)["event"] for line in ran.stderr.splitlines()] == ["job"] * 1200


def test_a_closed_log_fails_no_job():
    code = PRELUDE + "os.close(2); log.info('lost'); print('done')"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"done\n"


def test_an_unknown_level_is_refused():
    with pytest.raises(InvalidInput, match='"loud" is not one of debug'):
        configure_logging("loud", "json")
