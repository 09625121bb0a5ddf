"""A Redis outage that holds up the event loop costs the steps on it none of their time."""

import asyncio

import aiohttp
import httpx
import pytest

from outpost import Retry, Workflow
from tests.support.engine import work
from tests.support.provider import running_provider

TIMEOUT = 1


async def with_httpx(url):
    async with httpx.AsyncClient(timeout=TIMEOUT, trust_env=False) as client:
        await client.post(url)


async def with_aiohttp(url):
    async with aiohttp.ClientSession() as client, asyncio.timeout(TIMEOUT):
        await client.post(url)


WRITES = {
    "publish": lambda ctx: ctx.publish(id="receipt", handler="mail", queue="mail"),
    "plain step": lambda ctx: ctx.step("note", lambda: None),
}


@pytest.mark.parametrize("post", [with_httpx, with_aiohttp])
@pytest.mark.parametrize("write", WRITES)
def test_a_plain_call_that_waits_for_redis_makes_no_step_time_out(queue, store, redis, post, write):
    workflow = Workflow("w")

    @workflow.task(retry=Retry(2))
    async def charge(ctx):
        async def write_in_an_outage():
            while len(provider.charges) < 3:
                await asyncio.sleep(0.01)
            if ctx.attempt == 1:
                redis.execute_command("CLIENT", "PAUSE", 2000 * TIMEOUT, "WRITE")
            WRITES[write](ctx)

        steps = [ctx.step(each, lambda each=each: post(f"{provider.url}/{each}")) for each in "abc"]
        await asyncio.gather(*steps, write_in_an_outage())

    queue.publish(id="j", handler="w")
    with running_provider(latency=0.3) as provider:
        work(store, workflow)
    assert (queue.job("j").status, sorted(provider.charges)) == ("success", [*"abc"])
