from contextlib import ExitStack
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from outpost.domains.compiler import Compiler
from outpost.domains.database import open_database
from outpost.domains.resources import Catalog
from outpost.domains.variables import Occasion
from outpost.model.errors import InvalidInput
from tests.domains.site import Site
from tests.support.postgres import SEARCH_PATH
from tests.support.programs import require

# 00:30 on 30 March in Paris, the night after the clocks went forward.
NOW = datetime.fromisoformat("2026-03-29T22:30:00Z")
ROWS = [
    ("open", 1, 0.1, True, "2026-03-30", "2026-03-29T22:30:00Z", "2026-03-30"),
    ("Open", 7, 2.5, False, "2026-03-29", "2026-03-29 22:29:59.999999", "2026-03-29 23:00"),
    ("it's", -3, -1.0, True, "2026-03-31", "2026-03-30T00:30:00+02:00", "soon"),
    ("é", 0, 0.0, False, "2025-10-26", "2026-03-29T12:00:00-1100", "2026-02-30"),
    ("", 2_000_000_000, 1e10, True, "2026-04-29", "2026-03-29 21:59:59+00", ""),
    (None, None, None, None, None, None, None),
    ("zed", 2, 7.0, None, "2024-02-29", "2026-03-28", "2024-02-29T23:30:00-05:00"),
]


@pytest.fixture(scope="module")
def selectors(request, tmp_path_factory):
    """For each database, a function from an expression to the keys that it selects."""
    with ExitStack() as stack:
        made = {}

        def selector(name):
            if name == "postgresql":
                # Skipping from inside the other fixture would leave this request unusable.
                require("initdb", SEARCH_PATH)
            if name not in made:
                url = name == "postgresql" and request.getfixturevalue("postgres").create_database()
                site = stack.enter_context(Site(tmp_path_factory.mktemp(name) / "x", url or None))
                made[name] = _selector(site, stack)
            return made[name]

        yield selector


def _selector(site, stack):
    site.sql(
        "CREATE TABLE item (id SERIAL, word TEXT, n INTEGER, x REAL, ok BOOLEAN, day DATE, "
        "seen_at TIMESTAMPTZ, note TEXT); CREATE TABLE part (id SERIAL, item_id INTEGER, word TEXT)"
    )
    site.insert("item", "word, n, x, ok, day, seen_at, note", *ROWS)
    site.insert("part", "item_id, word", (1, "open"), (1, None), (2, "zed"), (None, "é"))
    site.define(
        "retentionDays: 100",
        "resources: {Item: {}, Part: {fields: {size: {from: Item, by: itemId, field: n}}}}",
    )
    database = stack.enter_context(open_database(site.domain))
    row = Catalog(site.domain, database, site.domain.problems()).row("Item")
    occasion = Occasion("", ZoneInfo("Europe/Paris"), NOW, NOW)

    def selected(text):
        query = select(row.key).where(Compiler(row, occasion).compile(text)).order_by(row.key)
        return database.read(lambda: database.execute(query).scalars().all())

    return selected


@pytest.fixture(params=["sqlite", "postgresql"])
def selected(request, selectors):
    return selectors(request.param)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("word != 'open'", [2, 3, 4, 5, 6, 7]),
        ("!(n > 0)", [3, 4, 6]),
        ("n < null || n >= null", []),
        ("word == null", [6]),
        ("word in ['it\\'s', \"é\", null]", [3, 4, 6]),
        ("!(n in [1, 7,]) && !(n in [])", [3, 4, 5, 6, 7]),
        ("word == ‘zed’", [7]),
        ("word == 'x\\' OR 1=1 --'", []),
        ("word < 'a'", [2, 5]),
        ("ok", [1, 3, 5]),
        ("ok == false", [2, 4]),
        ("!ok", [2, 4, 6, 7]),
        ("(n > 1) == ok", [4, 5]),
        ("n / 2 == 3.5", [2]),
        ("1 / n == null", [4, 6]),
        ("n * n > 1000", [5]),
        ("1 + 2 * n - -1 == 4 && 10 - (4 - n) == 7", [1]),
        ("x == 0.1", [1]),
        ("n == 1 || n == 7 && ok", [1]),
        ("day == today()", [1]),
        ("day < now()", [1, 2, 4, 7]),
        ("day >= '31 March 2026'", [3, 5]),
        ("day <= today() + 1 && day > today() - 1", [1, 3]),
        ("day - today() == 30", [5]),
        ("day + n * 1000 > today() && seenAt + n > now()", [1, 2, 7]),
        ("seenAt == now()", [1, 3]),
        ("seen_at < now()", [2, 5, 7]),
        ("seenAt > now() - 0.5 && seenAt < today()", [5]),
        ("seenAt > day", [1, 2, 4, 7]),
        ("daysOld(seenAt) == 0", [1, 2, 3, 4]),
        ("daysUntil(day) == -1", [2]),
        ("daysOld(day) > retentionDays", [4, 7]),
        ("note <= now()", [1, 7]),
        ("daysOld(note) == null", [3, 4, 5, 6]),
        ("exists(Part, itemId == $record.id && word != 'open')", [1, 2]),
        ("!exists(Part, itemId == $record.id)", [3, 4, 5, 6, 7]),
        ("exists(Part, word == $record.word)", [1, 4, 6, 7]),
        ("exists(Part, size > $record.n + 5)", [1, 3, 4]),
        ("count(Part, itemId == $record.id) == 2", [1]),
        ("exists(Part, itemId == $record.id && exists(Item, n > $record.n * 500000000))", [1]),
    ],
)
def test_an_expression_selects_what_it_says(selected, text, keys):
    assert selected(text) == keys


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word = 'a'", "Write =="),
        ("ok and n > 1", "Write &&"),
        ("word == 'a", "Close the quote"),
        ("(n > 1", "ends too early"),
        ("1 < n < 3", 'unexpected "<"'),
        ("n == 'one'", "cannot be compared"),
        ("word + 1 > 2", "does not apply"),
        ("word", "is not a condition"),
        ("daysOld(n) > 1", "is not a date"),
        ("day > '01/02/2026'", "day first or month first"),
        ("daysold(day) > 1", 'Did you mean "daysOld"'),
        ("exists('Part')", r"Write exists\(Resource, condition\)"),
        ("day < $now", r"now\(\)"),
        ("wrod == 'a' && dya == null", "wrod.*dya"),
        ("!" * 3000 + "ok", "nested more than"),
        ("ok || " * 1000 + "ok", "longer than"),
    ],
)
def test_a_wrong_expression_is_refused_with_a_remedy(selectors, text, message):
    with pytest.raises(InvalidInput, match=message):
        selectors("sqlite")(text)


def joined(template, *parts):
    return st.builds(template.format, *parts)


def among(text):
    return st.sampled_from(text.split(";"))


moments = among("day;seenAt;now();today();'2026-03-30';'2026-03-29T22:30Z';null")
fields = among("day;seenAt;now();today()")
moments |= joined("({} {} {})", fields, among("+;-"), among("1;0.5;30;-2;count(Part);n;x"))
numbers = st.recursive(
    among("n;x;id;0;1;2;-3;0.1;2.5;null;count(Part, itemId == $record.id);(day - seenAt)")
    | joined("{}({})", among("daysOld;daysUntil"), moments | st.just("note")),
    lambda inner: joined("({} {} {})", inner, among("+;-;*;/"), inner),
    max_leaves=3,
)
words = among("word;note;'open';'Open';'';'é';'f';null")
comparators = among("==;!=;<;<=;>;>=")
conditions = st.recursive(
    st.one_of(
        *(joined("{} {} {}", kind, comparators, kind) for kind in (numbers, words)),
        joined("{} {} {}", fields | st.just("note"), comparators, moments),
        *(joined("{} in [{}, {}]", kind, kind, kind) for kind in (numbers, words)),
        joined("exists(Part, word {} $record.word && size {} $record.n)", comparators, comparators),
        among("ok;true;false;ok != null;exists(Part, itemId == $record.n)"),
    ),
    lambda inner: joined("!({})", inner)
    | joined("({}) {} ({})", inner, among("&&;||;==;!="), inner),
    max_leaves=4,
)


@settings(
    derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(conditions)
def test_random_expressions_select_the_same_rows_on_both_databases(selectors, text):
    keys = selectors("sqlite")(text)

    assert selectors("postgresql")(text) == keys
    assert sorted(keys + selectors("postgresql")(f"!({text})")) == list(range(1, len(ROWS) + 1))
