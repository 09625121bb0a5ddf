"""Every feature through Python, the CLI and HTTP, to find costs that grow faster than the input.

Each size is run once. The figure is the cost at the largest size over the cost at a tenth of it.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import get_args

import httpx

from benchmarks.apps.workload import name_of
from benchmarks.figure import OUTPOST, Figure, number
from benchmarks.publish import QUEUE
from benchmarks.rig import PATIENCE, Rig, new_rig, program, verify
from benchmarks.rounds import Rounds
from benchmarks.stored import replica
from outpost import connect
from outpost.model.schedule import Overlap
from outpost.store import keys
from tests.support.redis_server import HOST, free_port

_APP = "benchmarks.apps.scaling_app"
_MOST_GROWTH = 15.0
# Below this many milliseconds or megabytes, one sample is mostly noise.
_NOISE = 5.0
_API = "/api/v1/default"

Costs = dict[str, float]


def schedules(rounds: Rounds) -> Iterator[Figure]:
    """Up to 100,000 schedules, with sparse rules, mixed zones and each overlap policy."""
    return _growth("schedules", _schedules, rounds.size(100_000))


def jobs(rounds: Rounds) -> Iterator[Figure]:
    """A backlog of up to 100,000 jobs, and as many delayed."""
    return _growth("jobs", _jobs, rounds.size(100_000))


def inputs(rounds: Rounds) -> Iterator[Figure]:
    """Up to 1,000 jobs and schedules with 100 KB of input each."""
    return _growth("inputs of 100 KB", _inputs, rounds.size(1_000))


def graphs(rounds: Rounds) -> Iterator[Figure]:
    """Workflows up to 10,000 tasks wide, or 10,000 steps long."""
    return _growth("tasks", _graphs, rounds.size(10_000))


def overlap(rounds: Rounds) -> Iterator[Figure]:
    """Each overlap policy over up to 10,000 schedules, and with a backlog of 10,000 slots."""
    for policy in get_args(Overlap):
        yield from _growth(f"with overlap={policy}", _overlap(policy), rounds.size(10_000))


def _growth(what: str, scenario: Callable[[Rig, int], Costs], largest: int) -> Iterator[Figure]:
    sizes = [1, largest // 100, largest // 10, largest]
    runs = {}
    for size in dict.fromkeys(sizes):
        with new_rig() as rig:
            runs[size] = scenario(rig, size)
    for label, cost in runs[largest].items():
        series = "; ".join(f"{number(run[label])} at {size:,}" for size, run in runs.items())
        growth = max(cost, _NOISE) / max(runs[largest // 10][label], _NOISE)
        title = f"{label}: {series} {what}"
        yield Figure(title, "× for 10×", {OUTPOST: [growth]}, limit=_MOST_GROWTH)


def _schedules(rig: Rig, count: int) -> Costs:
    name = name_of(count - 1)
    costs: Costs = rig.call("scaling", "store_schedules", count) | _redis_memory(rig)
    for command in ("list", "list --json", "show {}", "log {}", "disable {}", "enable {}"):
        costs |= _command(rig, command.format(name), expect=name if "log" not in command else "")
    costs |= _command(rig, f"trigger {name}")
    with _served(rig, costs) as request:
        request("first page, cold", f"GET {_API}/schedules")
        request("first page", f"GET {_API}/schedules")
        request("search", f"GET {_API}/schedules?search={name}")
        request("one schedule", f"GET {_API}/schedules/{name}")
        request("log", f"GET {_API}/schedules/{name}/log")
        request("summary", "GET /api/v1/summary")
        request("metrics", "GET /metrics")
        request("dashboard", "GET /")
        request("dashboard, one schedule", f"GET /schedules/{name}")
        request("disable", f"POST {_API}/schedules/{name}/disable")
        request("enable", f"POST {_API}/schedules/{name}/enable")
    with connect(rig.url) as queue:
        found = replica(rig, queue, count, edits=1)
    costs["scheduler start, ms"] = found["start"] * 1000
    costs["scheduler, MB"] = found["memory"]
    costs["scheduler follows an edit, ms"] = found["edit"]
    costs |= rig.call("scaling", "remove_schedules")
    rig.environment["BENCH_SCHEDULES"] = str(count)
    return costs | _command(rig, f"check {_APP}", expect=name)


def _jobs(rig: Rig, count: int) -> Costs:
    costs: Costs = rig.call("scaling", "queue_jobs", count) | _redis_memory(rig)
    last = f"job-{count - 1}"
    costs |= _command(rig, f"cancel {last}") | _command(rig, f"retry {last}")
    with _served(rig, costs) as request:
        request("queues", "GET /api/v1/queues")
        request("jobs", "GET /api/v1/jobs")
        request("metrics", "GET /metrics")
        request("dashboard, jobs", "GET /jobs")
        request("cancel", f"POST /api/v1/jobs/{last}/cancel")
        request("retry", f"POST /api/v1/jobs/{last}/retry")
    return costs | _drain(rig, "worker", count)


def _inputs(rig: Rig, count: int) -> Costs:
    costs: Costs = rig.call("scaling", "large_inputs", count) | _redis_memory(rig)
    costs |= _command(rig, "list", expect=name_of(count - 1))
    with _served(rig, costs) as request:
        request("first page, cold", f"GET {_API}/schedules")
        request("first page", f"GET {_API}/schedules")
    return costs | _drain(rig, "worker", count)


def _graphs(rig: Rig, width: int) -> Costs:
    rig.environment["BENCH_WIDTH"] = str(width)
    costs: Costs = {}
    for workflow in ("wide", "wide-threads", "steps"):
        run = f"run {workflow} {_APP} --run-id {workflow} --json"
        costs |= _command(rig, run, label=f"run {workflow}", expect=f'"total": {width}')
    costs |= _command(rig, "inspect wide", expect="total")
    with _served(rig, costs) as request:
        request("run", "GET /api/v1/runs/wide")
        request("dashboard, run", "GET /runs/wide")
    return costs | _redis_memory(rig)


def _overlap(policy: Overlap) -> Callable[[Rig, int], Costs]:
    def scenario(rig: Rig, size: int) -> Costs:
        costs = {}
        for shape, count, slots, minutes_apart in (
            ("schedules, 2 slots each", size, 2, 1),
            ("schedules, after a day's outage", size, 2, 1440),
            ("slots of one schedule", 1, size, 1),
        ):
            rig.redis.flushall()
            taken = rig.call("scaling", "publish_slots", count, slots, policy, minutes_apart)
            runs = count * slots if policy in ("allow", "queue") else count
            costs[f"Publish {shape}, ms"] = taken
            costs |= _drain(rig, f"worker on {shape}", runs)
        return costs

    return scenario


def _command(rig: Rig, command: str, label: str = "", expect: str = "") -> Costs:
    words = command.split()
    seconds, output = rig.timed(program("outpost"), *words)
    verify(expect in output, f"outpost {command} did not print {expect}:\n{output[-500:]}")
    label = label or " ".join([words[0], *(word for word in words if word.startswith("--"))])
    return {f"CLI {label}, ms": seconds * 1000}


def _drain(rig: Rig, label: str, count: int) -> Costs:
    costs = _command(rig, f"worker {_APP} --burst", label)
    finished = rig.redis.zcard(keys.RQ_FINISHED + "outpost")
    verify(finished == count and not rig.redis.llen(QUEUE), f"{finished} of {count} jobs ran")
    return costs


def _redis_memory(rig: Rig) -> Costs:
    return {"Redis, MB": rig.redis.info("memory")["used_memory"] / 1e6}


@contextmanager
def _served(rig: Rig, costs: Costs) -> Iterator[Callable[[str, str], None]]:
    token, port = secrets.token_hex(24), free_port()
    server = rig.outpost("serve", "--host", HOST, "--port", str(port), OUTPOST_ADMIN_TOKEN=token)
    client = httpx.Client(
        base_url=f"http://{HOST}:{port}",
        headers={"Authorization": f"Bearer {token}"},
        timeout=PATIENCE,
        trust_env=False,
    )

    def answers() -> bool:
        with suppress(httpx.ConnectError):
            client.get("/healthz")
            return True
        return False

    def request(label: str, line: str) -> None:
        method, path = line.split()
        began = time.perf_counter()
        response = client.request(method, path)
        costs[f"HTTP {label}, ms"] = (time.perf_counter() - began) * 1000
        verify(response.is_success, f"{line}: {response.status_code} {response.text[:500]}")

    with client:
        rig.wait(answers, "outpost serve")
        yield request
    costs["HTTP server, MB"] = server.megabytes()
    rig.stop(server)
