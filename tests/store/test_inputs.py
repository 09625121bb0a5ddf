"""Inputs that are too deep or too large, through every way in."""

import json
import subprocess
import sys

import pytest

from outpost import Every, InvalidInput, OutpostError, RqCall, Schedule, Workflow
from outpost.testing import publications
from tests.support.engine import Replica, at, queued, work
from tests.support.values import nested
from tests.web.conftest import ADMIN, client, serve

WAYS_IN = {
    "publish": lambda queue, value: queue.publish(id="j", handler="h", input=value),
    "many": lambda queue, value: queue.publish_many([{"id": "j", "handler": "h", "input": value}]),
    "schedule": lambda queue, value: Schedule("s", Every(60), "h", input=value),
    "function": lambda queue, value: queue.trigger(
        Schedule("s", Every(60), "h", input=lambda slot: value)
    ),
    "listing": lambda queue, value: publications(
        [Schedule("s", Every(60), "h", input=lambda slot: value)], at("10:00"), at("10:01")
    ),
    "rq call": lambda queue, value: RqCall("legacy.record", args=[value]),
}


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_an_input_is_refused_past_100_levels(queue, way_in):
    for depth in (101, 985):
        with pytest.raises(OutpostError, match="at most 100 levels"):
            WAYS_IN[way_in](queue, nested(depth))
    assert queued(queue.store) == []
    WAYS_IN[way_in](queue, nested(100))


def test_an_input_whose_keys_would_merge_is_refused(queue):
    with pytest.raises(InvalidInput, match="both become '1'"):
        queue.publish(id="j", handler="h", input={1: "a", "1": "b"})


def test_an_input_of_shared_references_is_refused_at_once(redis_server):
    """In a process of its own, since nothing can interrupt the encoder if it is let loose."""
    code = f"""
import outpost, pytest
from {__name__} import WAYS_IN
from tests.support.values import doubled
for way_in in WAYS_IN.values():
    with pytest.raises(outpost.OutpostError, match="the limit is"):
        way_in(outpost.connect({redis_server.url!r}), doubled())
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=20).returncode == 0


def test_the_deepest_input_works_everywhere(queue, store, project):
    value, workflow = nested(100, lambda inner: {"k": inner}), Workflow("w")
    workflow.task(key="echo")(lambda ctx: ctx.input["k"])
    queue.schedules.put(Schedule("s", Every(60), "w", input=value))
    job_id = queue.trigger("s").job_id
    work(store, workflow)
    assert queue.history("s")[0].result == {"echo": value["k"]}
    assert json.loads(project.run("inspect", job_id, "--json").stdout)["input"] == value
    assert project.run("show", "s").returncode == 0
    with client(serve(project)[1], ADMIN) as http:
        for path in (f"/jobs/{job_id}", "/schedules/s", "/api/v1/default/schedules/s"):
            assert http.get(path).status_code == 200
        refused = http.post(f"/api/v1/jobs/{job_id}/retry", json={"fresh": value})
        assert "at most 100 levels" in refused.json()["cause"]


def test_a_deeper_input_that_the_first_release_stored_still_runs(queue, store):
    deep, seen = nested(300), []
    schedule = Schedule("s", Every(60), "h")
    object.__setattr__(schedule, "input", deep)
    queue.schedules.put(schedule)

    assert queue.schedules.get("s").input == deep
    Replica(store, [], "10:00").to("10:01")
    queue.trigger("s")
    work(store, h=lambda ctx: seen.append(ctx.input))
    assert len(seen) >= 2
    assert all(each == deep for each in seen)
