"""What may be an input or a result, and what it becomes."""

import dataclasses
import enum
import itertools
import json
import math
import subprocess
import sys
from collections import OrderedDict, deque, namedtuple
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address
from os import PathLike
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, PlainSerializer, RootModel, computed_field, field_serializer

from outpost import InvalidInput, Outcome
from outpost.model.values import MAX_INPUT, canonical, encode, encode_result, parse
from tests.support.values import doubled, nested

ID = UUID(int=7)


class Invoice(BaseModel):
    total_due: Decimal = Field(alias="totalDue")
    due: datetime


class Holder(BaseModel):
    value: Any


class Lazy(BaseModel):
    rows: Iterable[int]


class Ratio(BaseModel):
    @computed_field
    @property
    def value(self) -> float:
        return math.nan


class Node(BaseModel):
    children: list["Node"] = []
    parent: Any = Field(None, exclude=True)
    owner: Annotated[Any, PlainSerializer(lambda _: "owner")] = None
    root: Any = None

    @field_serializer("root")
    def _name_only(self, root):
        return "root"


class Broken(BaseModel):
    value: int = 0

    @field_serializer("value")
    def _fail(self, value):
        raise OSError("no disk")


@dataclasses.dataclass(slots=True)
class Box:
    value: Any


@pydantic.dataclasses.dataclass
class Line:
    unit_price: int = Field(alias="unitPrice")


class Colour(str, enum.Enum):
    RED = "red"


class Size(enum.Enum):
    A4 = (210, Decimal("297.0"))


class DriverId(UUID):
    pass


def family():
    top = Node(children=[Node()])
    top.children[0].parent = top.children[0].owner = top.children[0].root = top
    return top


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        (Decimal("1.10"), "1.10"),
        (
            Invoice(totalDue="9.90", due="2026-03-01T08:00:00-05:30"),
            {"totalDue": "9.90", "due": "2026-03-01T08:00:00-05:30"},
        ),
        (Box([Line(unitPrice=3), {ID}]), {"value": [{"unitPrice": 3}, [str(ID)]]}),
        (Holder(value={ID: deque([DriverId(int=7)])}), {"value": {str(ID): [str(ID)]}}),
        (Holder(value=10**30), {"value": 10**30}),
        (RootModel[list[date]]([date(2026, 1, 2)]), ["2026-01-02"]),
        ([datetime(2026, 1, 2, tzinfo=UTC), timedelta(days=1)], ["2026-01-02T00:00:00Z", "P1D"]),
        ({Colour.RED: Size.A4}, {"red": [210, "297.0"]}),
        ({date(2026, 1, 2): 1, (1, "a"): 2, None: 3}, {"2026-01-02": 1, "1,a": 2, "null": 3}),
        (["é".encode(), Path("/a"), ip_address("192.0.2.1")], ["é", "/a", "192.0.2.1"]),
        (type("Upload", (PathLike,), {"__fspath__": lambda _: "/a"})(), "/a"),
        (OrderedDict(a=namedtuple("Pair", "x y")(1, frozenset())), {"a": [1, []]}),
    ],
)
def test_a_result_is_kept_as_pydantic_writes_it(value, kept):
    assert json.loads(encode_result(value, "result")) == kept


def test_a_models_references_to_its_parent_do_not_count_unless_they_are_written():
    child = {"children": [], "owner": "owner", "root": "root"}
    assert json.loads(encode_result(family(), "result")) == child | {"children": [child]}


@pytest.mark.parametrize("wrap", [lambda v: v, Box, lambda v: Holder(value=[v])])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (math.nan, "float"),
        (-math.inf, "float"),
        (Ratio(), "float"),
        (b"\xff", "(?i)utf-8"),
        ({1: "a", "1": "b"}, "both become '1'"),
        ({ID: "a", str(ID): "b"}, "both become"),
        pytest.param(10**4300, "4,300 digits", id="huge"),
        pytest.param("a\udc80", "surrogate", id="surrogate"),
        (itertools.count(), "iterator"),
        (Lazy(rows=itertools.count()), "iterator"),
        (Outcome("failed"), "only a handler"),
        (Broken(), "no disk"),
        (object(), "type object"),
    ],
)
def test_what_would_come_back_changed_is_refused(wrap, value, cause):
    with pytest.raises(InvalidInput, match="^the total is not JSON") as refusal:
        encode_result(wrap(value), "the total")
    assert refusal.match(cause)


def test_a_refused_generator_is_left_unread():
    rows = (n for n in range(3))
    with pytest.raises(InvalidInput):
        encode_result({"rows": rows}, "result")
    assert [*rows] == [0, 1, 2]


@pytest.mark.parametrize(
    "build",
    [
        lambda: doubled(lambda v: (v, v)),
        lambda: doubled(lambda v: {1: v, 2: v}),
        lambda: doubled(lambda v: Box([v, v])),
        lambda: doubled(lambda v: Holder(value=[v, v])),
        lambda: doubled(lambda v: Node(children=[v, v] if v else [])),
        lambda: doubled(lambda v: frozenset([(v, 1), (v, 2)])),
        lambda: ["x" * 10**6] * 10**5,
        lambda: [{"x" * 10**6: 1}] * 10**5,
        lambda: Holder(value=[b"x" * 10**6] * 10**5),
        lambda: [10**4000] * 10**5,
        lambda: [Decimal("1" * 10**5)] * 10**5,
    ],
)
def test_a_value_that_is_small_only_in_memory_is_refused_unwritten(build):
    with pytest.raises(InvalidInput, match="more than 1,048,576 bytes"):
        encode_result(build(), "result")


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {1: v}, Box, lambda v: Holder(value=v)])
def test_the_limit_on_depth_is_the_same_for_every_container(wrap):
    encode_result(nested(100, wrap), "result")
    cycle = []
    cycle.append(wrap(cycle))
    for value in (nested(101, wrap), nested(2000, wrap), cycle):
        with pytest.raises(InvalidInput, match="at most 100 levels"):
            encode_result(value, "result")


@pytest.mark.parametrize("depth", [101, 985, 100_000])
def test_json_text_is_held_to_the_same_depth(depth):
    with pytest.raises(InvalidInput, match="^--input is not JSON of at most 100 levels"):
        parse("[" * depth + "]" * depth, "--input")


SCALARS = st.none() | st.booleans() | st.integers() | st.text()
SCALARS |= st.floats(allow_nan=False, allow_infinity=False)
PLAIN = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner)
    | st.tuples(inner, inner)
    | st.dictionaries(st.text(), inner)
    | st.dictionaries(st.integers(), inner).map(OrderedDict),
    max_leaves=15,
)


@given(PLAIN)
def test_plain_json_is_spelled_as_ever_and_fits_a_limit_of_its_own_size(value):
    """Replicas of two releases compare digests of this text."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    size = len(text.encode())
    assert encode([value], "input", size + 2) == f"[{text}]"
    with pytest.raises(InvalidInput, match="the limit is"):
        encode([value], "input", size + 1)
    assert encode(value, "input", MAX_INPUT) == encode_result(value, "result") == text
    in_order = json.dumps(json.loads(text), separators=(",", ":"), sort_keys=True)
    assert canonical(text) == (in_order if "{" in text else text)
    assert encode_result(Box(value), "result") == f'{{"value":{text}}}'


def test_plain_json_never_loads_the_conversion():
    code = (
        "import sys; from outpost.model.values import encode_result;"
        "encode_result({1: (2.5, 'a')}, 'result');"
        "sys.exit('outpost.model.conversion' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
