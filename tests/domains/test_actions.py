import json
import uuid

import pytest

from outpost.domains.problems import DomainError
from outpost.model.errors import InvalidInput
from tests.domains.site import counts

LOANS = "member_id, title, status, due_on"


def schedule(body, source="{resource: Loan}"):
    source = f"source: {source}, " if source else ""
    return f"schedules:\n  job: {{recurrence: daily at 06:00, {source}{body}}}"


def test_update_sets_fields_of_matching_records_and_records_what_changed(site):
    late = '{resource: Loan, filter: "dueOn < now() && flagged == false"}'
    site.library(schedule("action: update, input: {flagged: true, seenAt: $now}", late))
    site.insert("loans", LOANS, (1, "a", "open", "2026-06-01"), (1, "b", "open", "2026-07-01"))

    assert counts(site.run("job")) == (1, 0, 0)
    assert site.column("SELECT id FROM loans WHERE flagged") == [1]
    changes = {
        "flagged": {"from": False, "to": True},
        "seenAt": {"from": None, "to": "2026-06-15T10:00:00+00:00"},
    }
    assert site.events() == [("Loan", "1", "updated", changes)]
    assert site.rows("SELECT actor_id, actor_name FROM _audit") == [("system", "job")]
    assert counts(site.run("job")) == (0, 0, 0)


def test_create_fills_in_variables_defaults_and_local_dates(site):
    site.library(
        "timeZone: Pacific/Auckland",
        schedule(
            """action: create, target: Fine, input: {loanId: $record.id, title: $record.memberName,
              amount: 2.50, issuedOn: $nextOccurrence, issuedAt: $record.dueOn,
              details: {by: $schedule, on: $today, pay: $today + 2 weeks, price: $$5}},
              notification: {channels: [desk],
                template: {subject: "{title} owes {amount}",
                  body: "{id} {status} {dueOn} {issuedAt}"}}"""
        ),
    )
    site.insert("loans", f"id, {LOANS}", (7, 2, "a", "open", "2026-06-01"))

    assert counts(site.run("job", "2026-06-15T13:00:00+00:00")) == (1, 0, 0)
    [row] = site.rows(
        "SELECT loan_id, title, status, CAST(issued_on AS TEXT), CAST(details AS TEXT) FROM fines"
    )
    assert row[:4] == (7, "Reader 2", "unpaid", "2026-06-16")
    assert json.loads(row[4]) == {
        "by": "job",
        "on": "2026-06-16",
        "pay": "2026-06-30",
        "price": "$5",
    }
    [message] = site.messages("desk")
    assert message["subject"] == "Reader 2 owes 2.50"
    assert message["body"] == "1 unpaid 2026-06-01 2026-06-01T00:00:00+12:00"
    [(resource, key, event, changes)] = site.events()
    assert (resource, key, event, changes["loanId"]["to"]) == ("Fine", "1", "created", 7)


@pytest.mark.parametrize(
    ("skip_if", "created"),
    [
        ("exists(Fine, loanId == $record.id && status != 'paid')", [1, 2, 3, 4]),
        ("exists(Fine, $record.memberId == memberId)", [1, 3]),
        ("count(Fine, memberId == $record.memberId) >= 2", [1, 2, 3]),
        ("count(Fine) >= 3", [1, 2, 3]),
    ],
)
def test_skip_if_sees_what_earlier_records_of_the_run_created(site, skip_if, created):
    copy = "{loanId: $record.id, memberId: $record.memberId}"
    site.library(schedule(f'action: create, target: Fine, input: {copy}, skipIf: "{skip_if}"'))
    site.insert("loans", "member_id", (1,), (1,), (2,), (1,))

    assert counts(site.run("job")) == (len(created), 0, 4 - len(created))
    assert site.column("SELECT loan_id FROM fines ORDER BY 1") == created


def test_a_transition_fails_only_the_records_whose_state_forbids_it(site):
    site.library(schedule("action: transition, transition: lapse"))
    site.insert("loans", "status", ("open",), ("returned",), ("renewed",), (None,))

    result = site.run("job")
    assert (result["status"], counts(result)) == ("partial", (2, 2, 0))
    assert result["errors"][0] == {
        "key": 2,
        "cause": "lapse needs status open or renewed, and it is returned",
    }
    assert site.column("SELECT id FROM loans WHERE status = 'overdue' ORDER BY id") == [1, 3]
    assert site.events()[0] == (
        "Loan",
        "1",
        "transitioned",
        {"status": {"from": "open", "to": "overdue"}},
    )


def test_a_constraint_fails_one_record_among_thousands(site):
    site.library(schedule("action: update, input: {renewals: $record.memberId}"))
    site.generate("loans", "member_id", "CASE WHEN n IN (5, 1500) THEN 99 ELSE 1 END", 2500)

    result = site.run("job")
    assert counts(result) == (2498, 2, 0)
    assert [each["key"] for each in result["errors"]] == [5, 1500]
    assert "check constraint" in result["errors"][0]["cause"].lower()
    assert site.column("SELECT id FROM loans WHERE renewals = 0 ORDER BY id") == [5, 1500]
    assert len(site.events()) == 2498


def test_a_deferred_constraint_fails_its_record_alone(site):
    site.library(schedule("action: delete"))
    site.sql("CREATE TABLE holds (loan_id INT REFERENCES loans (id) DEFERRABLE INITIALLY DEFERRED)")
    site.generate("loans", "member_id", "1", 30)
    site.insert("holds", "loan_id", (17,))

    assert counts(site.run("job")) == (29, 1, 0)
    assert site.column("SELECT id FROM loans") == [17]
    assert {each[2] for each in site.events()} == {"deleted"} and len(site.events()) == 29


def test_a_trigger_that_rolls_back_fails_its_record_alone(sqlite_site):
    site = sqlite_site
    site.library(schedule("action: update, input: {title: x}"))
    site.sql(
        "CREATE TRIGGER t BEFORE UPDATE ON loans WHEN old.id = 3 "
        "BEGIN SELECT RAISE(ROLLBACK, 'sealed'); END"
    )
    site.generate("loans", "member_id", "1", 10)

    assert site.run("job")["errors"] == [{"key": 3, "cause": "sealed"}]
    assert site.value("SELECT count(*) FROM loans WHERE title = 'x'") == len(site.events()) == 9


def test_text_that_is_too_long_fails_rather_than_being_cut(postgresql_site):
    site = postgresql_site
    site.library(schedule("action: create, target: Fine, input: {title: $record.title}"))
    site.insert("loans", "title", ("short",), ("long" * 10,))

    assert counts(site.run("job")) == (1, 1, 0)


def test_a_broken_rule_undoes_the_change_its_event_and_its_message(site):
    site.library(
        'rules: {dated: {resource: Loan, require: "dueOn != null", message: Needs a date}}',
        schedule(
            "action: transition, transition: lapse, "
            'notification: {channels: [desk], template: {subject: "{title}"}}'
        ),
    )
    site.insert("loans", LOANS, (1, "a", "open", None), (1, "b", "open", "2026-01-01"))

    assert site.run("job")["errors"] == [{"key": 1, "cause": "rule dated: Needs a date"}]
    assert site.column("SELECT status FROM loans ORDER BY id") == ["open", "overdue"]
    assert (len(site.events()), site.sent("desk")) == (1, [(None, "b")])


def test_a_rule_with_a_quota_admits_the_first_records(site):
    site.library(
        'rules: {few: {resource: Fine, require: "count(Fine) <= 3"}}',
        schedule("action: create, target: Fine, input: {loanId: $record.id}"),
    )
    site.generate("loans", "member_id", "1", 20)

    assert counts(site.run("job")) == (3, 17, 0)
    assert site.column("SELECT loan_id FROM fines ORDER BY 1") == [1, 2, 3]


def test_a_schedule_without_a_source_acts_once(site):
    site.library(schedule("action: create, target: Loan, skipIf: count(Loan) > 1", None))

    assert [counts(site.run("job")) for _ in range(3)] == [(1, 0, 0), (1, 0, 0), (0, 0, 1)]


@pytest.mark.parametrize("key_type", ["TEXT", "UUID", "CHAR(32)"])
def test_created_records_get_uuids_and_are_not_themselves_acted_on(site, key_type, monkeypatch):
    monkeypatch.setattr("outpost.domains.run._SCAN", 10)
    site.sql(f"CREATE TABLE tag (code {key_type} PRIMARY KEY, label TEXT, parent {key_type})")
    site.define(
        "resources: {Tag: {}}\nchannels: {desk: 'file:out/desk.jsonl'}",
        schedule(
            "action: create, target: Tag, input: {parent: $record.code, label: $record.label}, "
            'notification: {channels: desk, template: {subject: "{label}"}}',
            "{resource: Tag}",
        ),
    )
    site.insert("tag", "code, label", *((uuid.uuid4().hex, str(n)) for n in range(35)))

    assert counts(site.run("job")) == (35, 0, 0)
    codes = site.column("SELECT CAST(code AS TEXT) FROM tag WHERE parent IS NOT NULL")
    assert {uuid.UUID(code).version for code in codes} == {4}
    assert {each[1] for each in site.events()} == set(codes) and len(codes) == 35


def test_each_created_record_is_paired_with_its_own_source(site):
    site.library(
        schedule(
            "action: create, target: Fine, input: {loanId: $record.id}, "
            'notification: {channels: desk, template: {subject: "{loanId}", body: "{memberName}"}}'
        )
    )
    site.generate("loans", "id, member_id", "3000 - n, 1 + n % 2", 1500)
    site.run("job")

    pairs = {(int(each["subject"]) % 2, each["body"]) for each in site.messages("desk")}
    assert pairs == {(0, "Reader 1"), (1, "Reader 2")}


def test_awkward_text_keys_are_each_acted_on_once(site, monkeypatch):
    monkeypatch.setattr("outpost.domains.run._SCAN", 2)
    keys = ["", "7", "07", "NULL", 'a"b', "a,b", "a\\b", "{x}", "é", " s ", "%s", "o'k"]
    site.sql('CREATE TABLE "Odd Table" ("Key%" TEXT PRIMARY KEY, "order" INTEGER)')
    site.insert('"Odd Table"', '"Key%%"' if site.postgres else '"Key%"', *([key] for key in keys))
    site.define(
        "resources: {Odd: {table: Odd Table}}",
        schedule("action: update, input: {order: 1}", "{resource: Odd}"),
    )

    assert counts(site.run("job")) == (len(keys), 0, 0)
    assert sorted(each[1] for each in site.events()) == sorted(keys)


def test_a_key_that_two_records_share_is_refused_before_any_change(site):
    site.sql("CREATE TABLE item (code TEXT, n INTEGER); INSERT INTO item VALUES ('a', 0), ('a', 1)")
    site.define(
        "resources: {Item: {key: code}}",
        schedule("action: delete", '{resource: Item, filter: "n == 1"}'),
    )

    with pytest.raises(InvalidInput, match="several Item records have code 'a'"):
        site.run("job")
    assert site.value("SELECT count(*) FROM item") == 2


def test_enums_and_schemas_work(postgresql_site):
    site = postgresql_site
    site.sql(
        "CREATE SCHEMA hr; CREATE TYPE hr.phase AS ENUM ('new', 'old');"
        "CREATE TABLE hr.job (id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, status hr.phase);"
        "INSERT INTO hr.job (status) VALUES ('new'), ('old')"
    )
    site.define(
        "resources: {Job: {table: hr.job, transitions: {age: {from: new, to: old}}}}",
        schedule("action: transition, transition: age", "{resource: Job, filter: status != 'x'}"),
    )

    assert counts(site.run("job")) == (1, 1, 0)


def test_a_workflow_is_published_once_for_each_slot_and_record(site):
    site.library(schedule("action: workflow, workflow: recall, input: {by: $schedule}"))
    site.insert("loans", LOANS, (1, "a", "open", "2026-06-01"))
    site.run("job", run_id="r")
    site.run("job", run_id="r")

    [job] = site.published
    assert job["id"] == job["run_id"] == "workflow:test.job:2026-06-15T10:00:00.000Z:1"
    assert job["handler"] == "recall"
    expected = {"id": 1, "due_on": "2026-06-01", "flagged": False, "memberName": "Reader 1"}
    assert job["input"].items() >= (expected | {"by": "job"}).items()


def test_a_record_too_deep_to_be_a_workflows_input_fails_alone(site):
    site.sql("CREATE TABLE notes (id SERIAL, body JSON)")
    site.define(
        "resources: {Note: {table: notes}}",
        schedule("action: workflow, workflow: read", "{resource: Note}"),
    )
    site.insert("notes", "body", ("[" * 100 + "]" * 100,), ("[]",))
    result = site.run("job")
    assert "at most 100 levels" in result["errors"][0]["cause"]
    assert [job["input"]["id"] for job in site.published] == [2]


def test_a_wrong_field_stops_the_run_before_any_record_changes(site):
    site.library(
        schedule(
            "action: update, input: {title: x}, "
            'notification: {channels: [desk], template: {subject: "{titel}"}}'
        )
    )
    site.insert("loans", "title", ("a",))

    with pytest.raises(DomainError, match='unknown Loan field "titel". Did you mean "title"'):
        site.run("job")
    assert site.column("SELECT title FROM loans") == ["a"]


def test_plan_shows_changes_and_messages_and_leaves_no_trace(site):
    site.library(
        schedule(
            "action: transition, transition: lapse, notification: "
            '{channels: [email], recipients: {field: memberId}, template: {subject: "{title}"}}'
        )
    )
    site.insert("loans", LOANS, (1, "a", "open", None), (2, "b", "lost", None))

    plan = site.plan("job")
    assert counts(plan) == (1, 1, 0)
    assert [each["changes"] for each in plan["changes"]] == [
        {"status": {"from": "open", "to": "overdue"}}
    ]
    assert [(it["address"], it["subject"]) for it in plan["messages"]] == [
        ("reader1@example.com", "a")
    ]
    assert site.column("SELECT status FROM loans ORDER BY id") == ["open", "lost"]
    assert site.messages() == []
    with pytest.raises(Exception, match="_audit"):
        site.events()


@pytest.mark.parametrize(
    "action",
    [
        "update, input: {title: new}",
        "delete",
        "archive, destination: old, format: jsonl, deleteAfterArchive: true",
    ],
)
def test_a_record_that_a_trigger_holds_back_fails_and_leaves_no_trace(site, action):
    notification = "notification: {channels: [desk], template: {subject: '{id}'}}"
    site.library(schedule(f"action: {action}, {notification}"))
    site.insert("loans", "title", ("a",), ("held",), ("c",))
    ignore = "BEGIN SELECT RAISE(IGNORE); END"
    if site.postgres:
        site.sql("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
        ignore = "EXECUTE FUNCTION f()"
    for event in ("UPDATE", "DELETE"):
        site.sql(
            f"CREATE TRIGGER on_{event} BEFORE {event} ON loans "
            f"FOR EACH ROW WHEN (old.title = 'held') {ignore}"
        )

    result = site.run("job")
    assert counts(result) == (2, 1, 0) and "left the record" in result["errors"][0]["cause"]
    assert [event[1] for event in site.events()] == ["1", "3"]
    assert site.sent("desk") == [(None, "1"), (None, "3")]
    assert not any("held" in path.read_text() for path in site.folder.glob("old/*"))


def test_a_parent_and_its_child_are_deleted_in_one_run(site):
    site.sql("CREATE TABLE part (id SERIAL, parent INTEGER REFERENCES part ON DELETE CASCADE)")
    site.insert("part", "parent", (None,), (1,))
    site.define("resources: {Part: {}}", schedule("action: delete", "{resource: Part}"))

    assert counts(site.run("job")) == (2, 0, 0)


def test_a_view_is_updated_through_its_trigger(sqlite_site):
    site = sqlite_site
    site.sql(
        "CREATE TABLE part (id SERIAL, n INT); INSERT INTO part (n) VALUES (0), (0);"
        "CREATE VIEW shown AS SELECT * FROM part; CREATE TRIGGER t INSTEAD OF UPDATE ON shown "
        "BEGIN UPDATE part SET n = new.n WHERE id = old.id; END"
    )
    update = schedule("action: update, input: {n: 1}", "{resource: Shown}")
    site.define("resources: {Shown: {key: id}}", update)

    assert counts(site.run("job")) == (2, 0, 0)
    assert site.column("SELECT n FROM part") == [1, 1]
