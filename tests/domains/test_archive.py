import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost.domains import archive, delivery
from outpost.domains.archive import ArchiveFailure
from outpost.domains.archive_files import read_archive, stage
from outpost.domains.fields import Field
from outpost.domains.tables import restore_archives
from outpost.model.errors import InvalidInput, Refused
from tests.domains.site import counts

TEXTS = ["=1+1", " @x", "-5", "'q", "", None, 'a,"b"\r\nc', "\\x41", "é\u2028", "\t", "7"]


def archiving(resource="Loan", form="csv", delete="true"):
    return f"""
    timeZone: Asia/Tokyo
    schedules:
      job: {{recurrence: monthly, source: {{resource: {resource}}}, action: archive, format: {form},
        destination: "${{NO_SUCH_ROOT:-old}}/{{year}}/{{month}}-{{day}}/",
        deleteAfterArchive: {delete}}}
    """


def files(site):
    return sorted(path for path in (site.folder / "old").rglob("*") if path.is_file())


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_archive_restores_to_exactly_the_deleted_rows(site, form):
    extra = "bytes BYTEA, more INT[]" if site.postgres else "bytes BLOB, more"
    site.sql(
        "CREATE TABLE thing (id SERIAL, words TEXT, size DOUBLE PRECISION, cost NUMERIC(30, 2), "
        f"ok BOOLEAN, day DATE, at TIMESTAMPTZ, data JSON, {extra})"
    )
    site.insert("thing", "words", *([text] for text in TEXTS))
    site.insert(
        "thing",
        "size, cost, ok, day, at, data, bytes, more",
        (-0.1, "12345678901234567890.10", True, "2026-01-02",
         "2026-01-02T03:04:05.000006+02:00", '{"a": [1]}', b"\0\xff", "{1,2}"),
        (float("inf"), "-3", False, "0001-01-01", "2026-01-02 03:04:05", "null", b"",
         None if site.postgres else "12"),
    )  # fmt: skip
    site.define("resources: {Thing: {}}", archiving("Thing", form))
    everything = "SELECT *, CAST(data AS TEXT) FROM thing ORDER BY id"
    before = site.rows(everything)

    assert counts(site.run("job", "2026-12-31T20:00:00Z")) == (len(before), 0, 0)
    assert site.rows(everything) == []
    [path] = files(site)
    assert path.parent == site.folder / "old/2027/01-01" and path.suffix == f".{form}"
    assert restore_archives(site.domain, "Thing", [path]) == len(before)
    assert site.rows(everything) == before
    with pytest.raises(Refused, match="nothing was restored"):
        restore_archives(site.domain, "Thing", [path])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.none() | st.text() | st.sampled_from(TEXTS) | st.binary(), min_size=1))
def test_csv_cells_are_reversible_and_never_formulas(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("cells") / "a.csv"
    fields = [Field("=name", "string", "string")]
    stage(path, "csv", fields, [[value] for value in values])

    assert [row["=name"] for row in read_archive(path, {"=name": fields[0]}.get)] == values
    with path.open(newline="") as file:
        assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in csv.reader(file))


def test_large_rows_make_small_pages(site, monkeypatch):
    monkeypatch.setattr("outpost.domains.binding.MAX_PAGE_BYTES", 10_000)
    site.library(archiving())
    site.insert("loans", "title", *[("x" * 3000,)] * 10, ("y" * 20_000,))

    assert counts(site.run("job")) == (11, 0, 0)
    sizes = [len(list(read_archive(path, {}.get))) for path in files(site)]
    assert sum(sizes) == 11 and max(sizes) <= 3


def test_no_archive_is_empty_or_overwritten(site):
    site.library(archiving(delete="false"))
    site.run("job")
    assert files(site) == []

    site.insert("loans", "title", ("a",))
    site.run("job")
    site.run("job")
    assert len(files(site)) == 2 and site.value("SELECT count(*) FROM loans") == 1


def test_rows_that_cannot_be_deleted_stay_out_of_the_archive(site):
    site.library(archiving())
    site.sql("CREATE TABLE notes (loan_id INTEGER REFERENCES loans ON DELETE CASCADE)")
    site.generate("loans", "member_id", "1", 3)
    site.insert("fines", "loan_id", (1,))
    site.insert("notes", "loan_id", (3,))

    result = site.run("job")
    assert counts(result) == (1, 2, 0)
    assert "would also delete rows of notes" in result["errors"][0]["cause"]
    assert [row["id"] for row in read_archive(files(site)[0], {}.get)] == ["2"]
    assert site.value("SELECT count(*) FROM notes") == 1


def test_nothing_is_deleted_when_the_archive_cannot_be_written(site):
    site.library(archiving())
    site.insert("loans", "title", ("a",))
    (site.folder / "old").write_text("a file, where a folder should be")

    with pytest.raises(ArchiveFailure, match="still in the table"):
        site.run("job")
    assert (site.value("SELECT count(*) FROM loans"), site.events()) == (1, [])


@pytest.mark.parametrize(("module", "name"), [(archive, "post"), (delivery, "release")])
def test_a_stop_on_either_side_of_the_commit_doubles_and_loses_nothing(
    site, monkeypatch, module, name
):
    def stop(*arguments):
        raise KeyboardInterrupt

    site.library(archiving())
    site.generate("loans", "member_id", "1", 5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, name, stop)
        site.run("job")
    assert [path.suffix for path in files(site)] == [".staged"]
    site.run("job")

    [path] = files(site)
    assert len(list(read_archive(path, {}.get))) == 5 and path.suffix == ".csv"


def test_history_is_kept_for_each_resources_own_retention(site):
    site.sql("CREATE TABLE brief (id SERIAL, n INT); CREATE TABLE lasting (id SERIAL, n INT)")
    site.sql("INSERT INTO brief (n) VALUES (0); INSERT INTO lasting (n) VALUES (0)")
    site.define(
        """
        retentionDays: 100
        resources: {Brief: {retentionDays: 10}, Lasting: {}}
        schedules:
          a: {recurrence: daily, source: {resource: Brief}, action: update, input: {n: 1}}
          b: {recurrence: daily, source: {resource: Lasting}, action: update, input: {n: 1}}
          job:
            recurrence: monthly
            source: {resource: "*", table: _audit, filter: daysOld(createdAt) > retentionDays}
            action: archive
            destination: old
            deleteAfterArchive: true
        """
    )
    assert site.check() == []
    site.run("a", "2026-01-01T12:00:00Z")
    site.run("b", "2026-01-01T12:00:00Z")
    before = site.events()
    site.sql(
        "INSERT INTO _audit (resource, event, changes, created_at, domain) "
        "VALUES ('Brief', 'x', '1', '2000-01-01', 'other')"
    )

    assert counts(site.run("job", "2026-01-11T23:00:00Z")) == (0, 0, 0)
    assert counts(site.run("job", "2026-01-12T00:00:00Z")) == (1, 0, 0)
    assert counts(site.run("job", "2026-05-01T00:00:00Z")) == (1, 0, 0)
    assert [each[2] for each in site.events()] == ["x"]
    restore_archives(site.domain, "_audit", files(site))
    assert site.events()[:2] == before


def restore(site, name, text):
    site.sql("CREATE TABLE parcel (id SERIAL, sent_on DATE, weight REAL, note TEXT DEFAULT 'none')")
    site.define("resources: {Parcel: {}}")
    (path := site.folder / name).write_bytes(text.encode())
    restore_archives(site.domain, "Parcel", [path])
    return site.rows("SELECT id, CAST(sent_on AS TEXT), weight, note FROM parcel ORDER BY id")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid;sent_on;weight;note\r\n7;2026-03-04;1.5;a,b\r\n;;;\r\n",
        '"id";"sent_on";"weight";"note"\n7;2026-03-04;1.5;"a,b"\n',
        "id\tsent_on\tweight\tnote\n7\t2026-03-04\t1.5\ta,b\n  \n",
        '\nID, Sent On ,weight,note,\n7,2026-03-04,1.5,"a,b",\n,,,,\n',
    ],
)
def test_an_archive_that_a_spreadsheet_saved_restores_the_same_rows(site, text):
    assert restore(site, "a.csv", text) == [(7, "2026-03-04", 1.5, "a,b")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2;04/03/2026;1", "sent_on is '04/03/2026'. Write a date like"),
        ("2;2026-03-04;1,5", "weight is '1,5'. Write a number like"),
        ("2;2026-03-04", "the row has 2 cells, and the header 3"),
    ],
)
def test_a_respelled_archive_is_refused_by_line(site, row, message):
    with pytest.raises(InvalidInput, match=f"a.csv:3: .*{message}"):
        restore(site, "a.csv", f"id;sent_on;weight\n1;2026-03-04;1\n{row}\n")
    assert site.rows("SELECT * FROM parcel") == []


def test_stray_text_in_a_column_of_dates_is_restored_as_it_was(sqlite_site):
    site = sqlite_site
    site.library(archiving())
    site.insert("loans", "due_on", ("04/03/2026",), ("",), (1772582400,))
    site.run("job")

    restore_archives(site.domain, "Loan", files(site))
    assert site.column("SELECT due_on FROM loans") == ["04/03/2026", "", 1772582400]


def test_each_json_line_keeps_its_own_columns(site):
    rows = restore(site, "A.JSONL", '{"id": 1}\n{"id": 2, "note": "kept"}\n')
    assert rows == [(1, None, None, "none"), (2, None, None, "kept")]


def test_new_keys_follow_the_restored_ones(site):
    restore(site, "a.csv", "id\n1\n2\n")
    site.insert("parcel", "note", ("new",))
    assert site.column("SELECT id FROM parcel ORDER BY id") == [1, 2, 3]


def test_a_restore_never_hands_out_an_archived_key_again(postgresql_site):
    site = postgresql_site
    site.library(archiving())
    site.generate("loans", "member_id", "1", 5)
    site.run("job")
    (path := site.folder / "one.csv").write_text("id\n2\n")

    restore_archives(site.domain, "Loan", [path])
    site.insert("loans", "title", ("new",))
    assert site.column("SELECT id FROM loans ORDER BY id") == [2, 6]
