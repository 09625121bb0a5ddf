"""Tables as applications really have them: odd names, and dates that people typed."""

import pytest

from outpost.domains.database import DatabaseUnavailable
from outpost.domains.tables import init_tables, restore_archives
from tests.domains.site import counts

NOTE = "action: notify, channels: desk, template: {subject: '%s'}"


def define(site, action, condition="true"):
    site.define(
        "resources: {Cert: {table: certs}}\nchannels: {desk: 'file:out/desk.jsonl'}",
        "schedules: {job: {recurrence: daily, "
        f'source: {{resource: Cert, filter: "{condition}"}}, '
        f"{action}}}}}",
    )


@pytest.fixture
def certs(site):
    site.sql(
        'CREATE TABLE certs (id SERIAL, "Common Name" TEXT, "owner-mail" TEXT, "Used %" INT, '
        '"Cost ($)" INT, "Cost (€)" INT, keys TEXT);'
        "INSERT INTO certs VALUES (1, 'a.example', 'ops', 5, 1, 2, 'k')"
    )
    return site


def test_columns_with_spaces_and_punctuation_can_be_named(certs):
    define(certs, NOTE % "{Common Name} {commonName} {owner-mail} {Cost (€)}", "used == 5")

    assert certs.check() == [] and counts(certs.run("job")) == (1, 0, 0)
    assert certs.sent("desk") == [(None, "a.example a.example ops 2")]


@pytest.mark.parametrize(
    ("subject", "condition", "message"),
    [
        ("{Comon Name}", "true", 'Did you mean "commonName"'),
        ("{$record.id}", "true", "unknown Cert field"),
        ("{cost}", "true", 'could be "Cost ($)" or "Cost (€)"'),
        ("x", "Common Name == 'a'", "without spaces"),
    ],
)
def test_what_names_no_single_column_is_refused(certs, subject, condition, message):
    define(certs, NOTE % subject, condition)

    assert message in "".join(certs.check())


def test_oddly_named_columns_are_updated_archived_and_restored(certs):
    define(certs, "action: update, input: {used: 6, ownerMail: $record.commonName}")
    assert counts(certs.run("job")) == (1, 0, 0)
    define(certs, "action: archive, destination: old, deleteAfterArchive: true")
    assert counts(certs.run("job")) == (1, 0, 0)

    restore_archives(certs.domain, "Cert", (certs.folder / "old").glob("*.csv"))
    assert certs.rows("SELECT * FROM certs") == [(1, "a.example", "a.example", 6, 1, 2, "k")]


@pytest.mark.parametrize(
    ("condition", "skip"),
    [
        ("live == 1 && daysUntil(ends) < 30", "false"),
        ("!(live == 0 || ends > today() + 30)", "false"),
        ("live == 1", "daysUntil(ends) >= 30"),
    ],
)
def test_a_record_fails_if_its_fate_hangs_on_an_unreadable_date(site, condition, skip):
    site.sql("CREATE TABLE certs (id SERIAL, live INT, ends TEXT)")
    rows = [(1, "2026-06-20"), (1, "20/06/2026"), (0, "never"), (1, "2030-01-01")]
    site.insert("certs", "live, ends", *rows)
    define(site, f"action: delete, skipIf: '{skip}'", condition)

    assert site.run("job")["errors"] == [
        {"key": 2, "cause": "ends is '20/06/2026', not an ISO date such as 2026-03-31"}
    ]
    assert site.column("SELECT id FROM certs ORDER BY id") == [2, 3, 4]


@pytest.mark.parametrize("condition", ["!(ends > today())", "ends == null", "ends + 1 < now()"])
def test_stray_text_in_a_date_column_is_never_deleted_on_a_guess(sqlite_site, condition):
    sqlite_site.sql("CREATE TABLE certs (id SERIAL, ends DATE)")
    sqlite_site.insert("certs", "ends", ("20/06/2030",), ("2030-06-20",))
    define(sqlite_site, "action: delete", condition)

    assert counts(sqlite_site.run("job")) == (0, 1, 0)


def test_a_tier_reports_a_date_with_slashes_in_its_own_year(sqlite_site):
    sqlite_site.sql("CREATE TABLE certs (id SERIAL, ends DATE)")
    sqlite_site.insert("certs", "ends", ("2026/06/20",))
    define(sqlite_site, NOTE % "x" + ", relativeTo: ends, offset: -30 days")

    assert counts(sqlite_site.run("job")) == (0, 1, 0)


def test_a_mistyped_sqlite_path_is_a_warning_and_is_never_created(sqlite_site, project):
    sqlite_site.url = "sqlite:///dtaa.db"
    define(sqlite_site, "action: delete")

    done = project.run("check", "--strict", sqlite_site.file)
    assert done.returncode == 1 and "0 errors, 1 warning." in done.stdout
    assert 'Check "database"' in done.stdout and "domain init" not in done.stdout + done.stderr
    with pytest.raises(DatabaseUnavailable):
        init_tables(sqlite_site.domain)
    assert not (sqlite_site.folder / "dtaa.db").exists()


def test_a_notification_is_not_dropped_for_an_unreadable_date(site):
    site.sql("CREATE TABLE certs (id SERIAL, live INT, ends TEXT)")
    site.insert("certs", "ends", ("2026-06-20",), ("20/06/2026",), ("2030-01-01",))
    define(site, "action: update, input: {live: 1}")
    with site.file.open("a") as file:
        file.write(
            "\n  notifications: {soon: {resource: Cert, on: updated, when: daysUntil(ends) < 30, "
            "channels: desk, template: {subject: '{id}'}}}"
        )

    result = site.run("job")
    assert counts(result) == (2, 1, 0) and "'20/06/2026'" in result["errors"][0]["cause"]
    assert site.sent("desk") == [(None, "1")]


@pytest.mark.parametrize("text", ["host=db password=hunter2", "Server=db;Pwd=hunter2"])
def test_a_connection_string_in_another_form_is_refused_without_its_password(sqlite_site, text):
    sqlite_site.url = text
    define(sqlite_site, "action: delete")

    [problem] = sqlite_site.check()
    assert "is not a database URL" in problem and "hunter2" not in problem


def test_text_that_cannot_be_decoded_fails_its_record_alone(sqlite_site):
    site = sqlite_site
    site.library(
        """
        schedules:
          job: {recurrence: daily, source: {resource: Loan}, action: notify, channels: [desk],
            template: {subject: "{title}"}}
        """
    )
    site.sql("INSERT INTO loans (title) VALUES ('a'), ('b'), (CAST(x'e9' AS TEXT)), ('d')")

    assert [each["key"] for each in site.run("job")["errors"]] == [3]
    assert site.sent("desk") == [(None, "a"), (None, "b"), (None, "d")]
