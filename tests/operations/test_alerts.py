import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from structlog.testing import capture_logs

import outpost
from outpost.operations import alerts, services
from outpost.store import attempts, keys, outbox
from tests.operations.work import breaks, hourly, pipeline, works
from tests.support.waiting import eventually

SECRET = "s3cret-t0ken"


@pytest.fixture
def web():
    """Answers with `status`, once `open` is set, and keeps the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.command, self.path, body and json.loads(body)))
            server.open.wait()
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.open = [], 200, threading.Event()
        server.open.set()
        server.url = lambda scheme: f"{scheme}://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.open.set()
        server.shutdown()


@pytest.fixture
def events(monkeypatch):
    """What the courier logs."""
    import structlog

    with capture_logs() as captured:
        monkeypatch.setattr(alerts, "log", structlog.get_logger())
        yield captured


def deliver_due(db):
    while message := outbox.take(db, 60):
        alerts.deliver(db, message)


def test_a_failure_and_its_recovery_are_mailed(box, db, smtp):
    broken = ["yes"]
    box.add(pipeline([], broken), hourly("nightly", "pipeline", alerts=smtp.url("ops@example.com")))
    box.advance(hours=1)
    deliver_due(db)
    broken.clear()
    box.advance(hours=2)
    deliver_due(db)

    failed, recovered = smtp.messages
    assert (failed["Subject"], failed.recipients) == (
        "[outpost] nightly failed",
        ["ops@example.com"],
    )
    assert "disk is full" in failed.get_content()
    assert recovered["Subject"] == "[outpost] nightly recovered"
    assert attempts.backlog(db) == 0


def test_an_error_stays_text_in_mail_and_in_chat(box, db, smtp, web):
    text = "<b>@everyone</b> <!channel> [x](y)\r\nBcc: other@example.com"
    urls = [smtp.url("ops@example.com"), web.url("json")]
    box.add(breaks, hourly("a", "breaks", input=text, alerts=urls))
    box.advance(hours=1)
    deliver_due(db)

    [mail], [(_, _, chat)] = smtp.messages, web.requests
    assert (mail.get_content_type(), mail["Bcc"]) == ("text/plain", None)
    assert "<b>@everyone</b>" in mail.get_content()
    assert not any(each in chat["message"] for each in ("@everyone", "<!channel", "<b>", "]("))
    assert "<b>@everyone</b>" in chat["message"].replace("\u200b", "")


def test_a_late_alert_of_a_miss_says_that_all_is_well_again(box, db, web):
    box.add(works, hourly("a", alerts=[web.url("json")], ping_url=web.url("http")))
    box.run()
    box.clock.advance(hours=3)
    box.advance(hours=1)
    deliver_due(db)

    missed = web.requests[0][2]
    assert (missed["title"], missed["type"]) == ("[outpost] a missed 3 slots", "warning")
    assert "Since then it has recovered" in missed["message"]
    assert [each[:2] for each in web.requests].count(("GET", f"/{SECRET}")) == 1


def test_only_the_service_that_failed_is_tried_again(box, db, smtp, web):
    web.status = 503
    box.add(breaks, hourly("a", "breaks", alerts=[smtp.url("ops@example.com"), web.url("json")]))
    box.advance(hours=1)
    tries = []
    for seconds in (0, 1, 1, 3, 1):
        box.clock.advance(seconds)
        deliver_due(db)
        tries.append(len(web.requests))
    web.status = 200
    box.clock.advance(8)
    deliver_due(db)

    assert tries == [1, 1, 2, 2, 3]
    assert (len(smtp.messages), len(web.requests), attempts.backlog(db)) == (1, 4, 0)
    assert db.call("KEYS", keys.ATTEMPTS + "*") == []


def test_it_gives_up_in_time_and_no_log_holds_a_url(box, db, web, smtp, events, caplog):
    caplog.set_level(1)
    web.status = 500
    smtp.stop()
    mail = f"mailto://sender:{SECRET}@127.0.0.1:{smtp.port}?from=a@example.com&to=b@example.com"
    urls = [web.url("json"), f"tgram://{SECRET}", f"nope://{SECRET}", mail]
    box.add(
        works, breaks, hourly("a", "breaks", alerts=urls), hourly("b", ping_url=web.url("http"))
    )
    box.advance(hours=1)
    left = []
    for seconds in (0, alerts.GIVE_UP_PING, alerts.GIVE_UP_ALERT):
        box.clock.advance(seconds)
        deliver_due(db)
        left.append(attempts.backlog(db))
    logging.getLogger("urllib3.connectionpool").debug("the application's own line")

    assert left == [2, 1, 0]
    assert [e["kind"] for e in events if e["event"] == "alert_abandoned"] == ["ping", "failed"]
    assert "500" in str(events) and "the application's own line" in caplog.text
    assert SECRET not in str(events) + caplog.text


def test_a_service_that_never_answers_is_given_up_on(box, db, web, events, monkeypatch):
    monkeypatch.setattr(alerts, "SEND_TIMEOUT", 0.1)
    web.open.clear()
    box.add(works, hourly("a", ping_url=web.url("http")))
    box.advance(hours=1)
    deliver_due(db)

    assert "no answer within" in str(events)
    assert attempts.backlog(db) == 1


def test_a_message_taken_by_a_killed_scheduler_comes_back(box, db, web):
    box.add(works, hourly("a", ping_url=web.url("http")))
    box.advance(hours=1)
    assert outbox.take(db, 45)
    box.clock.advance(46)

    with alerts.delivering_alerts(db):
        eventually(lambda: web.requests and not attempts.backlog(db))


def test_a_hung_service_does_not_stop_a_scheduler(queue, web):
    web.open.clear()
    often = outpost.parse_trigger("every 1s")
    schedules = [
        outpost.Schedule("bad", often, "h", input=lambda slot: 1 / 0, alerts=[web.url("json")]),
        outpost.Schedule("good", often, "h"),
    ]
    stop = threading.Event()
    arguments = {"queue": queue, "schedules": schedules, "stop": stop, "on_error": lambda *_: None}
    replica = threading.Thread(target=outpost.run_schedules, kwargs=arguments)
    replica.start()
    try:
        eventually(lambda: web.requests)
        before = len(queue.history("good"))
        eventually(lambda: len(queue.history("good")) >= before + 2)
    finally:
        web.open.set()
        stop.set()
        replica.join()
    assert "ZeroDivisionError" in web.requests[0][2]["message"]


def test_a_ping_url_that_cannot_be_read_is_not_quoted():
    with pytest.raises(services.Undelivered) as raised:
        services.ping(f"http://127.0.0.1:{SECRET}/")
    assert SECRET not in str(raised.value)
