from pathlib import Path

import pytest

from outpost.domains import ledger
from outpost.domains.tables import record_history, restore_archives
from outpost.model.errors import Refused
from tests.domains.site import counts

FORMATS = Path(__file__).with_name("formats")
SCHEDULES = """
schedules:
  warn:
    source: {resource: Loan}
    relativeTo: dueOn
    tiers:
      - {daysUntil: 7, action: notify, channels: [sms], recipients: {field: memberId},
         template: {subject: "Soon: {title}"}}
  digest:
    recurrence: daily
    source: {resource: Loan}
    action: notify
    batched: true
    channels: [desk]
    template: {subject: "{#each records}{title}{/each}"}
"""


def lend(site):
    site.library(SCHEDULES)
    site.insert("loans", "member_id, title, due_on", (1, "a", "2026-06-20"), (1, "b", "2027-01-01"))


@pytest.mark.parametrize("number", range(1, ledger.FORMAT + 1))
def test_tables_and_archives_of_every_released_format_still_work(site, number):
    """The dumps hold a fired tier, its undelivered message, and a run that stopped half-way.

    They are never written again: a new format adds a folder, and a migration.
    """
    lend(site)
    dump = FORMATS / str(number) / ("postgresql.sql" if site.postgres else "sqlite.sql")
    site.sql(dump.read_text().replace("BIGSERIAL", "bigserial"))

    assert counts(site.run("warn", manual=True)) == (0, 0, 0)
    assert site.sent("sms") == [("+15550001", "Soon: a")]
    assert counts(site.run("digest", run_id="half")) == (2, 0, 0)
    assert site.sent("desk") == [(None, "ab")]
    events = record_history(site.domain, "Loan", "1")
    assert [each["actorName"] for each in events] == ["warn", "digest"]
    assert restore_archives(site.domain, "Loan", sorted(dump.parent.glob("loans.*"))) == 2
    assert site.column("SELECT title FROM loans WHERE id > 2") == ["=1+1", "=1+1"]


def test_a_newer_format_is_refused_before_anything_changes(site):
    lend(site)
    site.run("_outbox")
    site.sql(f"UPDATE _outpost_tables SET format = {ledger.FORMAT + 1}")

    with pytest.raises(Refused, match=f"have format {ledger.FORMAT + 1}.*Upgrade outpost"):
        site.run("warn")
    assert "Upgrade outpost" in site.check()[0]
    assert site.events() == []


def test_an_audit_table_that_outpost_did_not_create_is_never_touched(site):
    lend(site)
    site.sql("CREATE TABLE _audit (note TEXT); INSERT INTO _audit VALUES ('ours')")

    with pytest.raises(Refused, match='"_audit" was not created by outpost.*auditTable'):
        site.run("warn")
    site.file.write_text(site.file.read_text() + "\n  auditTable: loan_events")
    assert counts(site.run("warn")) == (1, 0, 0)
    assert site.column("SELECT * FROM _audit") == ["ours"]
    assert site.column("SELECT event FROM loan_events") == ["notified"]
