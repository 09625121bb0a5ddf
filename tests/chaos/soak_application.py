"""What a soak's processes load. A job fails if its input says so."""

import os

from outpost import Every, Schedule, Workflow, handler

schedules = [
    Schedule(
        name=f"soak-{number}",
        when=Every(1),
        handler="plain" if number % 3 else "workflow",
        input=number % 10 == 0,
        overlap="skip" if number % 2 else "allow",
        keep=2,
    )
    for number in range(int(os.environ["SOAK_SCHEDULES"]))
]


@handler
def plain(ctx):
    if ctx.input:
        raise RuntimeError("planned failure")
    return ctx.job_id


workflow = Workflow("workflow")
workflow.task(key="first")(lambda ctx: ctx.step("step", lambda: ctx.job_id))
workflow.task(key="last", after=["first"])(plain.function)
