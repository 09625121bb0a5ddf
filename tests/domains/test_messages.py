import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.smtp import AuthResult

from outpost.domains.problems import DomainError
from outpost.domains.tables import discard_messages, waiting_items
from tests.domains.site import LIBRARY, LIBRARY_TABLES, counts
from tests.support.programs import require


def notify(recipients="{field: memberId}", channels="[email]", body='"{title}"', extra=""):
    return f"""
    schedules:
      job:
        recurrence: weekly on Monday
        source: {{resource: Loan}}
        action: notify
        channels: {channels}
        recipients: {recipients}
        template:
          subject: "About {{title}}"
          body: {body}
        {extra}
    """


def through(site, url, *parts):
    site.sql(LIBRARY_TABLES)
    site.define(LIBRARY.replace("file:out/email.jsonl", json.dumps(url)), *parts)


def test_field_and_roles_form_a_set_and_a_missing_address_is_a_warning(site):
    site.library(notify("{field: memberId, roles: [librarian, manager]}", "[email, sms]"))
    site.insert("loans", "member_id, title", (2, "a"), (3, "b"))

    result = site.run("job")
    assert (result["status"], result["delivered"]) == ("success", 5)
    assert result["warnings"] == ["Member 2 has no sms address"]
    assert site.sent() == [
        ("reader2@example.com", "About a"),
        ("head@example.com", "About a"),
        ("head@example.com", "About b"),
    ]
    assert set(site.messages()[0]) == {"id", "channel", "address", "subject", "body"}


def test_a_notify_that_reaches_nobody_fails_that_record(site):
    site.library(notify())
    site.insert("loans", "member_id", (4,), (1,), (99,), (None,))

    result = site.run("job")
    assert counts(result) == (1, 3, 0)
    assert [each["cause"].partition(": ")[2] for each in result["errors"]] == [
        "Member 4 has no email address",
        "no Member has the key 99",
        "memberId is empty",
    ]
    assert [each[1:3] for each in site.events()] == [("2", "notified")]


BATCHED = """|
            Dear {memberName}, {{not a field}}
              {#each records}
            - {title}, due {dueOn}
            {/each}
            Thanks"""


def test_a_batched_message_lists_only_its_recipients_records_across_pages(site):
    site.library(notify(body=BATCHED, extra="batched: true"))
    site.insert("loans", "member_id, title, due_on", (1, "a", "2026-07-01"))
    site.generate("loans", "member_id, title", "2, 't' || n", 2500)
    site.insert("loans", "member_id, title", (1, "{title}"))
    site.run("job")

    first, second = site.messages()
    assert (first["address"], first["subject"]) == ("reader1@example.com", "About a")
    assert (
        first["body"]
        == "Dear Reader 1, {not a field}\n- a, due 2026-07-01\n- {title}, due \nThanks\n"
    )
    assert second["body"].splitlines()[1:-1] == [f"- t{n}, due " for n in range(1, 2501)]


def test_a_batch_past_the_limit_is_sent_in_parts_with_no_line_lost(site, monkeypatch):
    monkeypatch.setattr("outpost.domains.outbox.MAX_LINES", 10)
    site.library(notify(body='"{#each records}{id} {/each}"', extra="batched: true"))
    site.generate(
        "loans", "member_id", "CASE WHEN n <= 8 THEN 1 WHEN n <= 14 THEN 2 ELSE 3 END", 30
    )
    site.run("job")

    assert sorted(len(each["body"].split()) for each in site.messages()) == [6, 6, 8, 10]


def test_lines_of_an_abandoned_run_leave_with_the_outbox_heartbeat(site):
    site.library(notify(body=BATCHED, extra="batched: true"))
    site.generate("loans", "member_id", "1", 1500)
    site.run("_outbox")

    def stop_after_a_page():
        if site.events():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        site.run("job", checkpoint=stop_after_a_page)
    assert site.run("_outbox")["delivered"] == 0
    site.sql("UPDATE _outpost_runs SET updated_at = updated_at - 4000")
    assert site.run("_outbox")["delivered"] == 1
    assert site.messages()[0]["body"].count("\n- ") == len(site.events())


def test_standalone_notifications_follow_history_events(site):
    site.library(
        """
        notifications:
          lapsed: {resource: Loan, on: transitioned, channels: [desk],
            when: "status == 'overdue' && renewals > 0", template: {subject: "{title} is {status}"}}
          gone: {resource: Loan, on: [deleted], channels: [desk],
            template: {subject: "{title} went"}}
        schedules:
          lapse: {recurrence: daily, source: {resource: Loan}, action: transition,
            transition: lapse}
          purge: {recurrence: daily, source: {resource: Loan, filter: id == 1}, action: delete}
        """
    )
    site.insert("loans", "title, status, renewals", ("a", "open", 0), ("b", "open", 1))
    site.run("lapse")
    site.run("purge")

    assert site.sent("desk") == [(None, "b is overdue"), (None, "a went")]


def test_mail_is_plain_text_and_values_add_no_header_or_recipient(site, smtp):
    through(site, smtp.url(), notify())
    hostile = "x\r\nBcc: other@example.com\r\n\r\n<b>é</b>"
    addresses = ["o'k+tag@example.com", "one@example.com, two@example.com", "a@example.com&cc=b"]
    site.insert("members", "id, email", *enumerate(addresses, 11))
    site.insert("loans", "member_id, title", (11, hostile), (12, "b"), (13, "c"))

    assert counts(site.run("job")) == (1, 2, 0)
    [mail] = smtp.messages
    assert (mail.recipients, mail["Bcc"]) == (["o'k+tag@example.com"], None)
    assert mail["Subject"] == "About x Bcc: other@example.com <b>é</b>"
    assert (mail.get_content_type(), mail.get_content().strip()) == ("text/plain", hostile)


def test_the_password_goes_only_to_a_server_with_a_trusted_certificate(
    sqlite_site, smtp, monkeypatch
):
    site, logins = sqlite_site, []
    pem = site.folder / "server.pem"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([require("openssl"), *make.split(), *names], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    smtp.stop()
    smtp.start(
        tls_context=context,
        authenticator=lambda *given: logins.append(given[-1].password) or AuthResult(success=True),
    )
    through(site, smtp.url().replace("mailto://", "mailtos://robot:p%40ss@"), notify())
    site.insert("loans", "member_id", (1,), (2,))

    warning = site.run("job")["warnings"][0]
    assert "CERTIFICATE_VERIFY_FAILED" in warning and logins == []
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert site.run("_outbox", manual=True)["delivered"] == len(smtp.messages) == 2
    assert logins == [b"p@ss"]


def test_a_value_is_no_chat_mention_but_the_templates_own_text_is(sqlite_site):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"json://127.0.0.1:{server.server_port}/{{address}}"
        through(sqlite_site, url, notify(body='"@here {title}"'))
        sqlite_site.insert("loans", "member_id, title", (1, "@all <!channel> a@b.org"))
        sqlite_site.run("job")
        server.shutdown()

    assert [post["message"] for post in posts] == ["@here @\u200ball <\u200b!channel> a@b.org"]


def test_a_failed_delivery_is_logged_backs_off_and_leaves_later(site, smtp):
    through(site, smtp.url(), notify())
    site.insert("loans", "member_id, title", (1, "a"))
    smtp.stop()

    result = site.run("job")
    assert counts(result) == (1, 0, 0)
    assert "email message to reader1@example.com was not delivered" in result["warnings"][0]
    assert "refused" in result["warnings"][0]
    smtp.start()
    assert counts(site.run("_outbox")) == (0, 0, 0)
    site.sql("UPDATE _outpost_outbox SET due_at = due_at - 31")
    assert [counts(site.run("_outbox")) for _ in range(2)] == [(1, 0, 0), (0, 0, 0)]
    assert [mail["Subject"] for mail in smtp.messages] == ["About a"]


def test_one_refused_address_holds_up_no_other_and_can_be_discarded(site, smtp):
    through(site, smtp.url(), notify())
    site.insert("loans", "member_id", (1,), (2,))
    smtp.refused.add("reader1@example.com")

    assert site.run("job")["delivered"] == 1
    count, [item] = waiting_items(site.domain, 10)
    assert (count, item["attempts"]) == (1, 1) and "No such mailbox" in item["error"]
    assert discard_messages(site.domain, [item["id"]]) == 1
    assert waiting_items(site.domain, 10) == (0, [])


def test_a_channel_that_is_down_is_not_hammered_and_holds_up_no_other(site, smtp):
    through(site, smtp.url(), notify(channels="[email, sms]"))
    site.generate("loans", "member_id", "1", 2500)
    smtp.stop()

    assert site.run("job")["delivered"] == len(site.messages("sms")) == 2500
    assert site.rows("SELECT count(*), sum(attempts) FROM _outpost_outbox") == [(2500, 25)]


def test_an_unset_variable_is_an_error_only_for_schedules_that_use_it(site):
    other = "  other: {recurrence: daily, source: {resource: Loan}, action: delete}"
    through(site, "mailto://${NO_SUCH_LOGIN}@127.0.0.1?to={address}", notify() + other)
    site.insert("loans", "member_id", (1,))

    assert site.check() == []
    with pytest.raises(DomainError, match="channels.email: the variable NO_SUCH_LOGIN is not set"):
        site.run("job")
    assert counts(site.run("other")) == (1, 0, 0)


def test_half_a_line_from_a_killed_writer_is_dropped(sqlite_site):
    site = sqlite_site
    site.library(notify())
    site.insert("loans", "member_id, title", (1, "${HOME}"))
    site.run("job")
    with (site.folder / "out/email.jsonl").open("a") as file:
        file.write('{"id":"test-2","body":"' + "x" * 10_000)
    site.run("job")

    assert [each["body"] for each in site.messages()] == ["${HOME}"] * 2


@pytest.mark.parametrize(
    ("channel", "to", "message"),
    [("email", "all@example.com", "has no {address}"), ("desk", "{address}", "has {address}")],
)
def test_a_url_that_would_miss_its_recipients_stops_the_run(
    sqlite_site, smtp, monkeypatch, channel, to, message
):
    site = sqlite_site
    monkeypatch.setenv("SOME_URL", smtp.url(to))
    site.sql(LIBRARY_TABLES)
    library = LIBRARY.replace(f"file:out/{channel}.jsonl", "${SOME_URL}")
    site.define(library, notify(channels=f"[{channel}]"))
    site.insert("loans", "member_id", (1,))

    [problem] = site.check()
    assert f"channels.{channel}: its URL {message}" in problem
    with pytest.raises(DomainError, match=message):
        site.run("job")
    assert site.events() == []
