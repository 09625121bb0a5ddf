"""Workflows drawn from a seed. Each step leaves a mark that holds its idempotency key."""

import asyncio
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from outpost import Retry, Workflow

POOL = ThreadPoolExecutor(3)


class Step(NamedTuple):
    name: str
    seconds: float
    fails: str  # once: "before" or "after" the step, "inside" it before its effect, or never
    inner: bool  # whether it has a step of its own inside it

    def fail(self, place):
        if place == self.fails and not (flag := Path(f"failed-{self.name}")).exists():
            flag.touch()
            raise ConnectionError(self.name)

    def effect(self, ctx, suffix=""):
        with open("marks", "a") as file:
            file.write(f"{self.name}{suffix} {ctx.idempotency_key}\n")
        return self.name

    def finish(self, ctx):
        if self.inner:
            ctx.step(f"{self.name}+", partial(self.effect, ctx, "+"))
        return self.name

    def plain(self, ctx):
        def body():
            self.fail("inside")
            self.effect(ctx)
            time.sleep(self.seconds)
            return self.finish(ctx)

        self.fail("before")
        value = ctx.step(self.name, body)
        self.fail("after")
        return value

    async def awaited(self, ctx, limit):
        async def body():
            self.fail("inside")
            self.effect(ctx)
            await asyncio.sleep(self.seconds)
            return self.finish(ctx)

        async with limit:
            self.fail("before")
            value = await ctx.step(self.name, body)
            self.fail("after")
            return value


def in_a_row(steps, width, ctx):
    return [step.plain(ctx) for step in steps]


def in_a_shared_pool(steps, width, ctx):
    return [each.result() for each in [POOL.submit(step.plain, ctx) for step in steps]]


def on_its_own_loop(steps, width, ctx):
    return asyncio.run(gathered(steps, width, ctx))


async def in_threads(steps, width, ctx):
    return await asyncio.gather(*(asyncio.to_thread(step.plain, ctx) for step in steps))


async def gathered(steps, width, ctx, **options):
    limit = asyncio.Semaphore(width)
    return await asyncio.gather(*(step.awaited(ctx, limit) for step in steps), **options)


async def gathered_with_exceptions(steps, width, ctx):
    results = await gathered(steps, width, ctx, return_exceptions=True)
    if errors := [each for each in results if isinstance(each, Exception)]:
        raise errors[0]
    return [*map(str, results)]


async def in_a_task_group(steps, width, ctx):
    limit = asyncio.Semaphore(width)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(step.awaited(ctx, limit)) for step in steps]
    return [task.result() for task in tasks]


STYLES = [in_a_row, in_a_shared_pool, on_its_own_loop, in_threads, gathered]
STYLES += [gathered_with_exceptions, in_a_task_group]


def draw(seed, count=25):
    """The workflows, and the steps of each task by its workflow and key."""
    chance, workflows, plan = random.Random(seed), [], {}
    for name in (f"w{number}" for number in range(count)):
        workflow = Workflow(name, "1", chance.choice([1, 1, 3]), chance.random() < 0.7)
        for key in (f"t{number}" for number in range(chance.randint(1, 4))):
            steps = plan[name, key] = [
                Step(
                    f"{name}.{key}.{number}",
                    chance.choice([0, 0.002, 0.01, 0.04]),
                    chance.choice(["before", "inside", "after", *[""] * 12]),
                    chance.random() < 0.2,
                )
                for number in range(chance.randint(1, 8))
            ]
            after = [each for each in workflow.tasks if chance.random() < 0.4]
            retry = chance.choice([None, Retry(2), Retry(9, delay=0.01, on=ConnectionError)])
            function = partial(chance.choice(STYLES), steps, chance.choice([1, 3, 8]))
            workflow.task(key=key, after=after, retry=retry)(function)
        workflows.append(workflow)
    return workflows, plan


workflows = draw(int(os.environ.get("SEED", 0)))[0]
