"""Handlers and schedules that these tests share."""

from outpost import Cron, Schedule, Workflow, handler

HOURLY = Cron("0 * * * *")


@handler
def works(ctx):
    return {"snake_case": ctx.slot.hour}


@handler
def breaks(ctx):
    raise ValueError(ctx.input or "no such table")


def hourly(name, runs="works", **fields):
    return Schedule(name, HOURLY, runs, **fields)


def pipeline(calls, broken):
    """Its second task fails, after one step, for as long as `broken` holds anything."""
    flow = Workflow("pipeline", version="2")

    @flow.task
    def fetch(ctx):
        calls.append("fetch")
        return [1, 2]

    @flow.task(after=[fetch])
    def load(ctx):
        ctx.step("first", lambda: "saved")
        if broken:
            raise OSError("disk is full")
        return sum(ctx.result(fetch))

    @flow.task(after=[fetch, load])
    def report(ctx):
        return "x" * 100

    return flow
