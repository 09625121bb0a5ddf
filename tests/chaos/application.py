"""What a chaos run's processes load. Handlers leave their evidence in files, never in Redis.

Each execution has a token, which it returns as its result. Whoever is handed that result back has
proof that Redis accepted it.
"""

import json
import os
import signal
import subprocess
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import psutil

from outpost import Cron, Every, Retry, Schedule, Workflow, around_job, handler

_POLICIES = {
    "skip": {"handler": "slow", "overlap": "skip"},
    "queue": {"handler": "brief", "overlap": "queue"},
    "replace": {"handler": "slow", "overlap": "replace"},
    "jitter": {"handler": "quick", "jitter": 2},
    "flaky": {"retry": Retry(attempts=3, delay=0.3)},
}

schedules = [
    Schedule(
        name=name,
        when=Cron("* * * * *") if period == 60 else Every(period),
        keep=100_000,
        **{"handler": kind} | _POLICIES.get(kind, {}),
    )
    for name, kind, period in json.loads(Path("timetable.json").read_text())
]


def note(kind, ctx, **fields):
    line = {"kind": kind, "at": time.time(), "pid": os.getpid(), "job": ctx.job_id} | fields
    with open(os.environ["CHAOS_EVIDENCE"], "ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")


def execute(ctx, task, seconds=0.0, after=()):
    for earlier in after:
        note("accepted", ctx, token=ctx.result(earlier))
    token = f"execution-{os.urandom(8).hex()}"
    note("start", ctx, task=task, token=token)
    time.sleep(seconds)
    note("end", ctx, token=token)
    return token


def share(ctx):
    """A number from 0 to 1 that is the same in every delivery of a job."""
    return zlib.crc32(ctx.job_id.encode()) / 2**32


@around_job
def witness(ctx):
    note("delivery", ctx)
    yield


@handler
def quick(ctx):
    return execute(ctx, "handler")


@handler
def brief(ctx):
    return execute(ctx, "handler", 0.8 * share(ctx))


@handler
def slow(ctx):
    return execute(ctx, "handler", 3 * share(ctx))


@handler
def flaky(ctx):
    token = execute(ctx, "handler")
    if ctx.attempt == 1:
        raise RuntimeError("planned failure")
    return token


@handler
def failing(ctx):
    execute(ctx, "handler")
    raise RuntimeError("planned failure")


@handler
def spawning(ctx):
    with _sleeper(ctx, start_new_session=False), _sleeper(ctx, start_new_session=True):
        return execute(ctx, "handler", 1.5)


@contextmanager
def _sleeper(ctx, **options):
    with subprocess.Popen(["sleep", "3600"], **options) as process:
        try:
            note("spawned", ctx, child=process.pid, born=psutil.Process(process.pid).create_time())
            yield
        finally:
            process.send_signal(signal.SIGKILL)


def _chain(name, middle, seconds):
    workflow = Workflow(name)
    workflow.task(key="first")(lambda ctx: execute(ctx, "first"))
    workflow.task(key=middle, after=["first"])(lambda ctx: execute(ctx, middle, seconds, ["first"]))
    workflow.task(key="last", after=[middle])(
        lambda ctx: execute(ctx, "last", seconds / 3, [middle])
    )
    return workflow


chain = _chain("chain", "second", 0)
slow_chain = _chain("slow_chain", "long", 1.5)
diamond = Workflow("diamond", concurrency=2)


@diamond.task()
def top(ctx):
    return execute(ctx, "top")


@diamond.task(after=[top])
def stepped(ctx):
    for step in ("step-1", "step-2", "step-3"):
        token = ctx.step(step, lambda step=step: execute(ctx, step, 0.1))
        note("accepted", ctx, token=token)
    return execute(ctx, "stepped", after=[top])


@diamond.task(after=[top], retry=Retry(attempts=3, delay=0.5))
def retried(ctx):
    token = execute(ctx, "retried", 0.1, [top])
    if ctx.attempt == 1:
        raise RuntimeError("planned failure")
    return token


@diamond.task(after=[stepped, retried])
def bottom(ctx):
    return execute(ctx, "bottom", after=[stepped, retried])
