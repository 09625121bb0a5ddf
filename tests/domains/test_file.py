import json
import re
from datetime import UTC, date, datetime
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outpost.domains import check_domain, load_domain
from outpost.domains.consistency import read_domain
from outpost.domains.document import read_document
from outpost.domains.moments import Offset, parse_moment, parse_offset
from outpost.domains.problems import DomainError, Problems
from outpost.domains.schema import json_schema
from outpost.model.errors import InvalidInput

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "schedules/fleet/fleet.yaml"

# Each comment is part of the message that its line must get.
MISTAKES = """\
domain:
  name: shop
  timeZone: Europe/Pariss  # "Europe/Paris"
  resources:
    Order:
      transitions:
        ship: {from: [paid], to: shipped}
        hold: {from: [paid]}  # "to" is missing
      fields:
        status: string
        placedOn: dat  # Did you mean "date"
        total: number
    Client: {fields: {email: string, since: date}}
  people: {resource: Client, addresses: {email: emial}}  # Did you mean "email"
  channels:
    email: file:out.jsonl
    pager: pigeon://loft  # no service "pigeon://"
  rules:
    r: {resource: Client, require: since > 3}  # cannot be compared
  schedules:
    a:
      recurence: daily  # Did you mean "recurrence"
      source: {resource: Ordr}  # Did you mean "Order"
      action: delete
    b:
      recurrence: daily at 25:00  # 25
      source: {resource: Order, filter: "dayOld(placedOn) > 1"}  # Did you mean "daysOld"
      action: transition
      transition: shipp  # Did you mean "ship"
      destination: here  # has no use for it
    c:
      source: {resource: Client, filter: "snice < now()"}  # Did you mean "since"
      relativeTo: since
      tiers:
        - daysUntil: soon  # a whole number
          action: notify
          channels: [emails]  # Did you mean "email"
          template: {body: "{#each records}"}  # is not a loop
        - daysUntil: 1
          action: update
          input: {since: $tomorrow}  # unknown variable
        - daysUntil: 1  # two tiers have the tag
          action: archive
          destination: s3://bucket/x  # not a local path
    d:
      recurrence: daily
      recurrence: weekly  # is also on line 46
      action: create
      target: Client
      input: {since: never}  # is not a date
"""


@pytest.fixture
def check(tmp_path):
    def checked(text):
        path = tmp_path / "d.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return [line.removeprefix(f"{path}:") for line in check_domain(path, tmp_path / "home")]

    return checked


def test_every_mistake_is_reported_at_once_on_its_line(check, tmp_path):
    found = check(MISTAKES)
    lines = enumerate(MISTAKES.splitlines(), 1)
    expected = {number: line.split("  # ")[1] for number, line in lines if "  # " in line}

    assert {int(each.partition(":")[0]) for each in found} == expected.keys(), "\n".join(found)
    for number, part in expected.items():
        assert any(each.startswith(f"{number}: ") and part in each for each in found), part
    assert [path.name for path in tmp_path.iterdir()] == ["d.yaml"]


def one_schedule(line):
    return f"domain:\n  name: x\n  schedules:\n    a:\n      {line}\n      action: workflow\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one_schedule("recurrence: */5 * * * *"), "^5: .*quote it"),
        (one_schedule("recurrence: @daily"), "^5: .*quote it"),
        (one_schedule("skipIf: !exists(A)"), "^5: .*quote it"),
        (one_schedule("description: {name}"), "^5: .*quote it"),
        (one_schedule("enabled: ${NO_SUCH_SWITCH}"), "^5: .*NO_SUCH_SWITCH is not set"),
        ("domain:\n\tname: x\n", "^2: .*Indent with spaces"),
        ("```yaml\ndomain: {name: a}\n```", "^1: .*Remove the ``` lines"),
        ("domain:\n  name:\u00a0a\n  version: 1\n", "^3: .*no-break spaces"),
        ("", 'needs a "domain:" key'),
        ("domain: {name: a}\n---\ndomain: {name: b}", "^3: .*one domain"),
        ("domain: {name: a, resources: {A: {table: a., fields: {n: date}}}}", "is not a table"),
        (one_schedule("source: {resource: A, filter: }"), "^5: .*filter: it has no value"),
        ("domain: {name: default}", "taken by outpost"),
        ("domain: {name: a, database: 'mysql://u:secret@h/d'}", r'"mysql\.{3}" is not a data'),
        ("domain:\n  name: café\n".encode("latin-1"), "^2: .*UTF-8"),
        ("#" * 300_000, "larger than 256 KiB"),
        ("domain: " + "[" * 100_000, "nested more than 32"),
        ("a: &a [*a]", "names no anchor"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
            "aliases expanded",
        ),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(check, text, message):
    assert any(re.search(message, each) for each in check(text)), check(text)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("  name: fleet", "  name: fleet\n  description:").encode(),
        lambda text: f"---\n{text}...\n".encode(),
        lambda text: text.replace("action: notify", "action: Notify").encode(),
        lambda text: text.replace("[email, sms]", "email, sms").encode(),
        lambda text: text.replace("batched: true", "batched: Yes").encode(),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "d.yaml").write_bytes(saved(EXAMPLE.read_text()))

    assert read_domain(tmp_path / "d.yaml", tmp_path).spec == read_domain(EXAMPLE, tmp_path).spec


def test_plain_values_keep_their_spelling(tmp_path):
    (tmp_path / "d.yaml").write_text("{on: 23:00, zip: 01234, day: 2026-01-01, v: 1.10, no: no}")
    data = read_document(tmp_path / "d.yaml", Problems("", {}))

    assert {key: str(value) for key, value in data.items()} == {
        "on": "23:00", "zip": "01234", "day": "2026-01-01", "v": "1.10", "no": "no"
    }  # fmt: skip


@pytest.mark.parametrize(
    "text",
    ["2026-03-31", "2026/3/31", "31.03.2026", "3/31/2026", "31 Mar 2026", "March 31st, 2026"],
)
def test_dates_may_be_spelled_in_ordinary_ways(text):
    assert parse_moment(text) == date(2026, 3, 31)
    for clock in ("T18:00:00Z", " 20:00 +02:00", " at 6pm UTC"):
        assert parse_moment(text + clock) == datetime(2026, 3, 31, 18, tzinfo=UTC)


def test_offsets_may_be_spelled_in_ordinary_ways():
    for text in ("-14 days", "- 14 Days", "-14d", "−2 weeks", "2 weeks before"):
        assert parse_offset(text) == Offset(days=-14)
    for text in ("-14", "1.5 days", "-3 days before", "999999 years"):
        with pytest.raises(InvalidInput):
            parse_offset(text)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_a_damaged_file_gets_messages_and_never_a_traceback(tmp_path_factory, data):
    document = read_document(EXAMPLE, Problems("", {}))
    del document["domain"]["database"]
    places, pending = [], [document]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] if isinstance(parent[key], dict | list) else []
    wrong = st.sampled_from([None, "", "x", "a, b", -1, 1.5, True, [], [None], [[]], {}, {"x": 1}])
    for _ in range(4):
        parent, key = places[data.draw(st.integers(0, len(places) - 1))]
        parent[key] = json.loads(json.dumps(data.draw(wrong)))
    path = tmp_path_factory.mktemp("damaged") / "d.yaml"
    path.write_text(json.dumps(document, indent=1))

    assert all(re.match(r".*d\.yaml:\d+: \S", each) for each in check_domain(path, path.parent))


def test_check_finds_missing_tables_and_fields_and_changes_nothing(site):
    site.library(
        "schedules:\n  a: {recurrence: daily, source: {resource: Loan}, action: update, "
        "input: {flaged: true, id: 1, renewals: many}}"
    )
    site.sql("DROP TABLE fines; ALTER TABLE members RENAME TO readers")

    found = "\n".join(site.check())
    for part in ('"members" does not exist', 'mean "flagged"', "record's key", "'many' does not"):
        assert part in found
    with pytest.raises(Exception, match="_outpost_tables"):
        site.rows("SELECT * FROM _outpost_tables")


def test_a_workflow_is_checked_against_the_handlers_given_beside_the_file(tmp_path):
    (path := tmp_path / "d.yaml").write_text(one_schedule("workflow: bil\n      recurrence: daily"))

    assert check_domain(path, tmp_path) == []
    assert check_domain(path, tmp_path, ["bill"]) == [
        f'{path}:5: schedules.a.workflow: unknown workflow "bil". Did you mean "bill"?'
    ]


def test_a_scheduler_loads_a_domain_without_its_database_or_secrets(tmp_path):
    path = tmp_path / "d.yaml"
    path.write_text(
        "domain: {name: x, database: '${NO_SUCH_URL}', timeZone: Asia/Tokyo, heartbeat: 5}\n"
        "schedules:\n"
        "  a: {recurrence: every 90 days, startAt: 1 Feb 2026, action: workflow, workflow: w}"
    )
    first, outbox = load_domain(path, tmp_path).schedules

    assert (first.name, first.domain, first.overlap, first.keep) == ("x.a", "x", "skip", 10_000)
    slot = first.slots.next(datetime(2020, 1, 1, tzinfo=UTC))
    assert slot == datetime(2026, 1, 31, 15, tzinfo=UTC)
    assert (outbox.name, outbox.when.interval.seconds) == ("x._outbox", 5)
    path.write_text(MISTAKES)
    with pytest.raises(DomainError, match="recurence"):
        load_domain(path, tmp_path)


def test_the_published_schema_is_current_and_accepts_the_example():
    schema = json.loads((ROOT / "outpost/domains/schema.json").read_text())
    assert schema == json_schema(), "write it again with `outpost domain schema`"
    document = read_document(EXAMPLE, Problems("", {}))
    jsonschema.validate(document, schema)

    document["domain"]["schedules"]["openServices"]["action"] = "make"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)


@pytest.mark.parametrize("page", ["how-to/domains.md", "reference/domains.md"])
def test_the_whole_files_in_the_docs_are_valid(check, page):
    blocks = re.findall(r"```yaml\n(domain:.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)

    assert blocks and [check(block) for block in blocks] == [[]] * len(blocks)
