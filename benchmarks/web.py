"""python -m benchmarks.web"""

import re
import time

import click
import httpx

from benchmarks.apps.workload import ZONES
from benchmarks.histories import fill_histories
from benchmarks.rig import new_rig, verify

_TOKEN = "benchmark-token-0123456789"
# Name: the path, and the limit in milliseconds
_REQUESTS = {
    "overview": ("/", 100),
    "search": ("/?search=tenant-0001", 100),
    "API page": ("/api/v1/default/schedules?offset=500", 100),
    "scrape": ("/metrics", 1000),
}
_HOLD = "longest Redis call"
LIMITS = {name: limit for name, (_, limit) in _REQUESTS.items()} | {_HOLD: 10}


def measure(schedules: int = 10_000, requests: int = 40) -> dict[str, float]:
    """Milliseconds with full histories: each request's 95th percentile, and Redis's worst call."""
    figures = {}
    with new_rig("--slowlog-log-slower-than", "500", "--slowlog-max-len", "100000") as rig:
        rig.call("outpost", "store_many", schedules, ZONES)
        fill_histories(rig, schedules)
        server = rig.outpost("serve", "--port", "0", OUTPOST_ADMIN_TOKEN=_TOKEN)
        rig.wait_for_log(server, "serve_started")
        base = "http://127.0.0.1:" + re.findall(r'"port":(\d+)', server.log())[0]
        headers = {"Authorization": f"Bearer {_TOKEN}"}
        with httpx.Client(base_url=base, headers=headers, timeout=60, trust_env=False) as http:
            http.get("/")
            rig.redis.slowlog_reset()
            for name, (path, _) in _REQUESTS.items():
                took = []
                for _ in range(requests):
                    began = time.perf_counter()
                    answer = http.get(path)
                    took.append(1000 * (time.perf_counter() - began))
                    verify("tenant-" in answer.text, f"{path} listed no schedule")
                figures[name] = sorted(took)[(requests * 95 - 1) // 100]
        calls = rig.redis.slowlog_get(100_000)
        figures[_HOLD] = max((each["duration"] for each in calls), default=500) / 1000
    return figures


def main() -> None:
    for name, figure in measure().items():
        verdict = "met" if figure < LIMITS[name] else "NOT MET"
        click.echo(f"{name:<20}{figure:8.1f} ms   under {LIMITS[name]:,} ms: {verdict}")


if __name__ == "__main__":
    main()
