import json
import shutil
import sys
from pathlib import Path

import pytest

from outpost.domains.consistency import read_domain
from outpost.domains.problems import DomainError
from outpost.domains.tables import init_tables
from outpost.store import history
from tests.domains.site import counts

EXAMPLE = Path(__file__).parents[2] / "schedules/fleet"
LAPSE = """
timeZone: Asia/Tokyo
schedules:
  lapse: {recurrence: daily, source: {resource: Loan}, action: transition, transition: lapse}
"""


def test_run_is_a_manual_entry_with_counts_and_exits_1_if_a_record_failed(
    sqlite_site, project, store
):
    site = sqlite_site
    site.library(LAPSE)
    site.insert("loans", "status", ("open",), *[("\x1b[2J" + "é" * 400,)] * 30)

    done = project.run("domain", "run", site.file, "lapse", "--now", "2026-06-15T09:00", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], counts(result)) == (1, "partial", (1, 30, 0))
    assert (result["schedule"], result["slot"]) == ("test.lapse", "2026-06-15T00:00:00.000Z")
    [entry] = history.entries(store, "test.lapse")
    assert (entry.origin, entry.status, counts(entry.result)) == ("manual", "partial", (1, 30, 0))
    assert entry.result["errors"][0] == result["errors"][0]

    again = project.run("domain", "run", site.file, "test.lapse", "--now", "2026-06-15T09:00")
    assert "31 processed (0 succeeded, 31 failed, 0 skipped)" in again.stdout
    assert "\x1b" not in again.stdout
    shown = project.run("domain", "history", site.file, "Loan", "1").stdout
    assert (
        shown == '2026-06-15 09:00:00  system (lapse)  transitioned: status "open" -> "overdue"\n'
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "lapes"), 'Did you mean "lapse"'),
        (("plan", "lapse", "--now", "soon"), '--now: "soon" is not a date'),
        (("run", "lapse"), 'the table "loans" does not exist'),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(sqlite_site, project, arguments, message):
    sqlite_site.define(
        "resources: {Loan: {table: loans, transitions: {lapse: {from: a, to: b}}}}", LAPSE
    )
    done = project.run("domain", arguments[0], sqlite_site.file, *arguments[1:])

    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_the_example_runs_from_one_command(project):
    folder = shutil.copytree(EXAMPLE, project.folder / "schedules/fleet")
    project.write(".venv/bin/outpost", f'#!/bin/sh\nexec "{sys.executable}" -m outpost "$@"').chmod(
        0o755
    )
    demo = project.spawn(["sh", folder / "demo.sh"])

    assert demo.wait(110) == 0
    assert "fleet.permitRenewals: 8 processed (4 succeeded, 0 failed, 4 skipped)" in demo.output
    assert "Keep VAN-101 off the road" in (folder / "var/sms.jsonl").read_text()
    assert len(list(folder.glob("var/archive/trips/*/*.csv"))) == 1


def test_init_creates_and_fills_only_what_is_missing(site):
    text = (EXAMPLE / "fleet.yaml").read_text()
    site.file.write_text(text.replace("${DATABASE_URL:-sqlite:///var/fleet.sqlite}", site.url))
    site.sql("CREATE TABLE trip (id SERIAL, van_id INT, ended_at TIMESTAMP, km REAL, note TEXT)")

    created = init_tables(site.domain, EXAMPLE / "records.yaml")
    assert created[:5] == ["employee", "van", "permit", "service", "_outpost_tables"]
    assert init_tables(site.domain, EXAMPLE / "records.yaml") == []
    site.sql("INSERT INTO van (plate) VALUES ('new'); INSERT INTO service (van_id) VALUES (4)")
    assert site.rows("SELECT id, status FROM van WHERE plate = 'new'") == [(4, "onRoad")]
    assert site.value("SELECT count(*) FROM service WHERE NOT urgent") == 2
    assert site.value("SELECT count(*) FROM trip") == 0


def test_a_wrong_record_leaves_no_table_half_filled(tmp_path):
    (tmp_path / "d.yaml").write_text("domain: {name: x, resources: {A: {fields: {n: integer}}}}")
    (tmp_path / "r.yaml").write_text("A:\n- {n: 1}\n- {n: one}")
    domain = read_domain(tmp_path / "d.yaml", tmp_path / "home")

    with pytest.raises(DomainError, match=r"r\.yaml:3: A\[1\]\.n: .*'one'"):
        init_tables(domain, tmp_path / "r.yaml")
    assert init_tables(domain) == ["a"]
    assert (tmp_path / "home/x.sqlite").exists()


def test_records_with_and_without_a_key_load_together(site):
    site.define("resources: {Shelf: {fields: {label: string}}}")
    (records := site.folder / "r.yaml").write_text("Shelf: [{id: 1, label: a}, {label: b}]")

    init_tables(site.domain, records)
    assert site.rows("SELECT id, label FROM shelf ORDER BY id") == [(1, "a"), (2, "b")]


def test_init_says_which_records_it_left_out(sqlite_site, project):
    site = sqlite_site
    site.library()
    (records := site.folder / "r.yaml").write_text("Loan: [{title: a}]")

    done = project.run("domain", "init", site.file, "--records", records)
    assert "records_not_loaded" in done.stderr and "Loan" in done.stderr
    assert site.rows("SELECT * FROM loans") == []
