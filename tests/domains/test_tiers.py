import pytest

from tests.domains.site import counts

NOTE = "action: notify, channels: [email], recipients: {field: memberId}"


def reminders(extra="", first=""):
    return f"""
    timeZone: America/New_York
    schedules:
      due:
        type: relative
        source: {{resource: Loan, filter: "status == 'open'"}}
        relativeTo: dueOn
        {extra}
        tiers:
          - {{daysUntil: 3, tag: soon, {NOTE}, template: {{subject: "3 {{title}}"}}}}
          - {{daysUntil: 14, {NOTE}, template: {{subject: "14 {{title}}"}}, {first}}}
          - {{daysUntil: -1, action: transition, transition: lapse}}
    """


def lend(site, *dates, member=1):
    rows = [(member, chr(97 + n), "open", day) for n, day in enumerate(dates)]
    site.insert("loans", "member_id, title, status, due_on", *rows)


def subjects(site):
    return [subject for _, subject in site.sent()]


def test_each_tier_fires_once_at_local_midnight(site):
    site.library(reminders())
    lend(site, "2026-07-01", None)

    for now, fired in [
        ("2026-06-17T03:59:59Z", 0),
        ("2026-06-17T04:00:00Z", 1),
        ("2026-06-27T12:00:00Z", 0),
        ("2026-06-28T04:00:00Z", 1),
        ("2026-07-02T03:59:00Z", 0),
        ("2026-07-02T04:00:00Z", 1),
        ("2027-01-01T00:00:00Z", 0),
    ]:
        assert counts(site.run("due", now)) == (fired, 0, 0), now
    assert subjects(site) == ["14 a", "3 a"]
    assert site.column("SELECT status FROM loans ORDER BY id") == ["overdue", "open"]


def test_every_crossed_tier_fires_earliest_first(site):
    site.library(reminders())
    lend(site, "2026-06-01")

    assert counts(site.run("due")) == (3, 0, 0)
    assert subjects(site) == ["14 a", "3 a"]
    assert [each[2] for each in site.events()] == ["notified", "notified", "transitioned"]


def test_catch_up_latest_sends_only_the_most_urgent_warning(site):
    site.library(reminders("catchUp: latest"))
    lend(site, "2026-06-01", "2026-06-25")

    assert counts(site.run("due")) == (3, 0, 1)
    assert sorted(subjects(site)) == ["14 b", "3 a"]
    assert counts(site.run("due")) == (0, 0, 0)


@pytest.mark.parametrize(("extra", "again"), [("", 3), ("rearm: false", 0)])
def test_a_renewed_record_warns_and_lapses_again_unless_rearm_is_off(site, extra, again):
    site.library(reminders(extra))
    lend(site, "2026-06-01")
    site.run("due")
    site.sql("UPDATE loans SET status = 'open', due_on = '2026-12-01'")

    assert counts(site.run("due")) == (0, 0, 0)
    assert counts(site.run("due", "2026-12-05T00:00:00Z")) == (again, 0, 0)


def test_a_date_moved_within_a_passed_threshold_does_not_repeat_that_tier(site):
    site.library(reminders())
    lend(site, "2026-06-17")
    site.run("due")
    site.sql("UPDATE loans SET due_on = '2026-06-29'")
    site.run("due", "2026-06-27T12:00:00Z")

    assert subjects(site) == ["14 a", "3 a", "3 a"]


def test_a_failed_tier_backs_off_and_fires_once_it_can(site):
    site.library(reminders())
    lend(site, "2026-06-25", member=4)

    minutes = [m for m in range(0, 60, 2) if site.run("due", f"2026-06-15T10:{m:02}:00Z")["failed"]]
    assert minutes == [0, 6, 16]
    site.sql("UPDATE members SET email = 'reader4@example.com' WHERE id = 4")
    assert counts(site.run("due", "2026-06-15T10:59:00Z", manual=True)) == (1, 0, 0)
    assert counts(site.run("due", "2026-06-16T10:00:00Z")) == (0, 0, 0)


def test_a_skipped_tier_is_counted_once_and_fires_when_the_reason_goes(site):
    site.library(reminders(first='skipIf: "exists(Fine, loanId == $record.id)"'))
    lend(site, "2026-06-25")
    site.insert("fines", "loan_id", (1,))

    assert [counts(site.run("due")) for _ in range(2)] == [(0, 0, 1), (0, 0, 0)]
    site.sql("DELETE FROM fines")
    assert [counts(site.run("due")) for _ in range(2)] == [(1, 0, 0), (0, 0, 0)]


@pytest.mark.parametrize(
    ("offset", "due_at"),
    [
        ("-2 hours", "2026-03-07T15:30:00Z"),
        ("1 day after", "2026-03-08T16:30:00Z"),  # The clocks go forward in between.
        ("-1 month", "2026-02-07T17:30:00Z"),
    ],
)
def test_an_offset_from_a_timestamp_is_one_tier(site, offset, due_at):
    site.library(
        f"""
        timeZone: America/New_York
        schedules:
          due: {{source: {{resource: Loan}}, relativeTo: seenAt, offset: {offset},
            action: update, input: {{flagged: yes}}}}
        """
    )
    site.insert("loans", "seen_at", ("2026-03-07T12:30:00-05:00",), ("2026-03-07 17:30:00",))

    assert counts(site.run("due", due_at.replace("30:00Z", "29:59Z"))) == (0, 0, 0)
    assert [counts(site.run("due", due_at)) for _ in range(2)] == [(2, 0, 0), (0, 0, 0)]


def test_dates_kept_as_text_work_and_an_unreadable_one_fails_alone(site):
    site.library(reminders().replace("dueOn", "title"))
    texts = ["2026-06-25", "2026-06-25T08:00:00Z", "25/06/2026", "2026-02-30", "", "2031-01-01"]
    site.insert("loans", "member_id, status, title", *((1, "open", text) for text in texts))

    result = site.run("due")
    assert counts(result) == (2, 2, 0)
    assert result["errors"][0] == {
        "key": 3,
        "cause": "title is '25/06/2026', not an ISO date such as 2026-03-31",
    }
    assert counts(site.run("due")) == (0, 0, 0)


def test_an_idle_heartbeat_writes_nothing(sqlite_site):
    site = sqlite_site
    site.library(reminders())
    lend(site, "2026-06-25")
    site.run("due")
    before = site.value("PRAGMA data_version")
    site.run("due")

    assert site.value("PRAGMA data_version") == before
