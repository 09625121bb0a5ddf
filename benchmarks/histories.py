"""Full histories, quickly: outpost writes one, and Redis copies it."""

from functools import cache

from benchmarks.apps.workload import name_of
from benchmarks.rig import APP, Rig, new_rig, verify
from outpost.model.schedule import DEFAULT_KEEP
from outpost.store import keys


def history_key(number: int) -> str:
    return keys.HISTORY + name_of(number)


@cache
def _full_history() -> bytes:
    with new_rig() as rig:
        rig.call("outpost", "publish_past_slots", 1, DEFAULT_KEEP)
        rig.finish(rig.outpost("worker", APP, "--burst"))
        entries = rig.redis.lrange(history_key(0), 0, -1)
        successes = sum(b'"success"' in entry for entry in entries)
        verify(successes == DEFAULT_KEEP, f"the history holds {successes} successes")
        return rig.redis.dump(history_key(0)) or b""


def fill_histories(rig: Rig, count: int) -> None:
    with rig.redis.pipeline(transaction=False) as pipeline:
        pipeline.restore(history_key(0), 0, _full_history())
        for number in range(1, count):
            pipeline.copy(history_key(0), history_key(number))
        pipeline.execute()
