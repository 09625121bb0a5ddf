"""The dashboard, the API and a scrape, over many schedules with full histories."""

import re
import time
from collections.abc import Iterator
from functools import partial

import httpx

from benchmarks.apps.workload import ZONES
from benchmarks.figure import OUTPOST, Figure
from benchmarks.histories import fill_histories
from benchmarks.rig import Rig, new_rig, verify
from benchmarks.rounds import Rounds, column
from outpost.store import keys

_TOKEN = "benchmark-token-0123456789"
# Name: the path, and the limit in milliseconds
_REQUESTS = {
    "the overview": ("/", 100),
    "a search": ("/?search=tenant-0001", 100),
    "an API page": ("/api/v1/default/schedules?offset=500", 100),
    "a scrape": ("/metrics", 1000),
}
_REPEATS = 20
_HOLD = "longest Redis call"
_SLOW_MICROSECONDS = 500
_OUTAGE_MS = 2 * 86_400_000


def web(rounds: Rounds) -> Iterator[Figure]:
    """`outpost serve` over 10,000 schedules with full histories: on time, then all overdue."""
    count = rounds.size(10_000)
    slow_log = ("--slowlog-log-slower-than", str(_SLOW_MICROSECONDS), "--slowlog-max-len", "100000")
    with new_rig(*slow_log) as rig:
        rig.call("outpost", "store_many", count, ZONES)
        fill_histories(rig, count)
        for case, overdue in (("on time", 0), ("all overdue", count)):
            if overdue:
                _backdate(rig)
            results = _serve(rig, rounds, overdue)
            about = f"{count:,} schedules, {case}"
            for name, (_, limit) in _REQUESTS.items():
                title = f"{about}: {name}, 95th percentile"
                yield Figure(title, "ms", column(results, name), limit=limit)
            yield Figure(f"{about}: {_HOLD}", "ms", column(results, _HOLD), limit=10)


def _backdate(rig: Rig) -> None:
    """As if the schedules had been stored two days ago, and no scheduler had run since."""
    records: dict[str | bytes, bytes] = {}
    cursors: dict[str | bytes, int] = {}
    for name, record in rig.redis.hgetall(keys.SINCE).items():
        since, _, slots = record.partition(b"\n")
        earlier = int(since) - _OUTAGE_MS
        records[name], cursors[name] = b"%d\n%s" % (earlier, slots), earlier - 1
    rig.redis.hset(keys.SINCE, mapping=records)
    rig.redis.hset(keys.CURSORS, mapping=cursors)


def _serve(rig: Rig, rounds: Rounds, overdue: int) -> dict[str, list[dict[str, float]]]:
    server = rig.outpost("serve", "--port", "0", OUTPOST_ADMIN_TOKEN=_TOKEN)
    rig.wait_for_log(server, "serve_started")
    base = "http://127.0.0.1:" + re.findall(r'"port":(\d+)', server.log())[0]
    headers = {"Authorization": f"Bearer {_TOKEN}"}
    with httpx.Client(base_url=base, headers=headers, timeout=60, trust_env=False) as http:
        found = http.get("/api/v1/summary").json()["health"]["overdue"]
        verify(found == overdue, f"{found} schedules are overdue, not {overdue}")
        http.get("/")
        results = rounds.interleave({OUTPOST: partial(_round, rig, http)}, usual=3)
    rig.stop(server)
    return results


def _round(rig: Rig, http: httpx.Client) -> dict[str, float]:
    figures = {}
    rig.redis.slowlog_reset()
    for name, (path, _) in _REQUESTS.items():
        took = []
        for _ in range(_REPEATS):
            began = time.perf_counter()
            answer = http.get(path)
            took.append(1000 * (time.perf_counter() - began))
            verify("tenant-" in answer.text, f"{path} listed no schedule")
        figures[name] = sorted(took)[(_REPEATS * 95 - 1) // 100]
    calls = rig.redis.slowlog_get(100_000)
    figures[_HOLD] = max((each["duration"] for each in calls), default=_SLOW_MICROSECONDS) / 1000
    return figures
