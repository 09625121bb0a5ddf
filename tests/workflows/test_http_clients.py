"""A task's own exception does not close an HTTP client under the steps that use it."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import asynccontextmanager, closing
from functools import partial

import aiohttp
import httpx
import pytest
from asgiref.sync import sync_to_async

from outpost import Retry, Workflow
from tests.support.engine import work
from tests.support.provider import running_provider

INVOICES = [str(number) for number in range(10)]
# The first needs no request, and so ends before the others.
ONCE_EACH = {f"{action}-{each}": 1 for action in ("reserve", "capture") for each in INVOICES[1:]}


@asynccontextmanager
async def closed_by_hand(client):
    try:
        yield client
    finally:
        await client.aclose()


CLIENTS = {
    "httpx": lambda: httpx.AsyncClient(trust_env=False),
    "httpx, closed by hand": lambda: closed_by_hand(httpx.AsyncClient(trust_env=False)),
    "aiohttp": aiohttp.ClientSession,
}


async def raises_on_the_first_result(started, fails):
    for each in asyncio.as_completed(started):
        await each
        if fails:
            raise ValueError("declined")


async def raises_while_it_reads_more(started, fails):
    await asyncio.sleep(0.1)
    if fails:
        raise ConnectionError
    await asyncio.gather(*started)


async def gives_up_waiting(started, fails):
    async with asyncio.timeout(0.1 if fails else None):
        await asyncio.wait(started)


def run(queue, store, function):
    workflow = Workflow("w")
    workflow.task(key="t", retry=Retry(2))(function)
    queue.publish(id="j", handler="w")
    work(store, workflow)
    return queue.job("j")


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "body", [raises_on_the_first_result, raises_while_it_reads_more, gives_up_waiting]
)
def test_each_invoice_is_charged_once(queue, store, client, body):
    async def charge(ctx):
        async def pay(invoice):
            if invoice != INVOICES[0]:
                for action in ("reserve", "capture"):
                    await http.post(f"{provider.url}/{action}-{invoice}")

        async with CLIENTS[client]() as http:
            steps = [ctx.step(each, lambda each=each: pay(each)) for each in INVOICES]
            await body([*map(asyncio.create_task, steps)], fails=ctx.attempt == 1)
        return ctx.attempt

    with running_provider(latency=0.2) as provider:
        assert run(queue, store, charge).result == {"t": 2}
    assert Counter(provider.charges) == ONCE_EACH


@pytest.mark.parametrize("managed", [lambda client: client, closing], ids=["with", "close"])
def test_each_invoice_is_charged_once_from_threads(queue, store, managed):
    def charge(ctx):
        def pay(invoice):
            if invoice != INVOICES[0]:
                for action in ("reserve", "capture"):
                    http.post(f"{provider.url}/{action}-{invoice}")
            time.sleep(0.1)

        with ThreadPoolExecutor(10) as pool, managed(httpx.Client(trust_env=False)) as http:
            steps = [pool.submit(ctx.step, each, lambda each=each: pay(each)) for each in INVOICES]
            for each in as_completed(steps):
                each.result()
                if ctx.attempt == 1:
                    raise ValueError("declined")
        return ctx.attempt

    with running_provider(latency=0.2) as provider:
        assert run(queue, store, charge).result == {"t": 2}
    assert Counter(provider.charges) == ONCE_EACH


def test_the_task_itself_may_import_the_client(project):
    project.write(
        "jobs.py",
        """
        import asyncio, os, sys, outpost
        flow = outpost.Workflow("flow")

        @flow.task(retry=outpost.Retry(2))
        async def bill(ctx):
            assert ("httpx" in sys.modules) == (ctx.attempt == 2)
            import httpx

            async def pay(number):
                await client.post(f"/{number}")

            async with httpx.AsyncClient(base_url=os.environ["URL"], trust_env=False) as client:
                steps = [ctx.step(n, lambda n=n: pay(n)) for n in "012"]
                started = asyncio.gather(*steps)
                await asyncio.sleep(0.3)
                assert ctx.attempt == 2
                await started
        """,
    )
    with running_provider(latency=0.6) as provider:
        assert project.run("run", "flow", "jobs", URL=provider.url).returncode == 0
    assert sorted(provider.charges) == [*"012"]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("closed_in", ["a step", "an asyncio task"])
def test_a_client_that_the_steps_cannot_be_using_closes_at_once(queue, store, client, closed_in):
    async def charge(ctx):
        closed = asyncio.Event()

        async def look_up():
            try:
                async with CLIENTS[client]():
                    await asyncio.sleep(0.05)
                    raise LookupError
            except LookupError:
                closed.set()

        beside = ctx.step("look up", look_up) if closed_in == "a step" else look_up()
        await asyncio.gather(ctx.step("slow", closed.wait), beside)

    began = time.monotonic()
    assert run(queue, store, charge).status == "success"
    assert time.monotonic() - began < store.settings.grace / 2


@pytest.mark.parametrize("in_step", [False, True])
def test_a_failure_in_a_pools_thread_does_not_wait_for_a_step_that_needs_that_thread(
    queue, store, in_step
):
    def look_up():
        with httpx.Client(trust_env=False):
            time.sleep(0.1)
            raise LookupError

    async def pay():
        await asyncio.sleep(0.05)
        return await sync_to_async(str)("paid")  # as Django's async queries do

    async def charge(ctx):
        failing = partial(ctx.step, "look up", look_up) if in_step else look_up
        beside = sync_to_async(failing)()
        return (await asyncio.gather(ctx.step("pay", pay), beside, return_exceptions=True))[0]

    began = time.monotonic()
    assert run(queue, store, charge).result == {"t": "paid"}
    assert time.monotonic() - began < store.settings.grace / 2


@pytest.mark.parametrize("client", ["httpx", "aiohttp"])
def test_a_handled_failure_after_a_request_makes_no_other_step_time_out(queue, store, client):
    seconds, paid = {"slow": 3.4, "declined": 0.1, "quick": 0.2, "next": 1.8}, []

    async def pay(invoice):
        await asyncio.sleep(seconds[invoice])
        if invoice == "declined":
            raise ValueError
        paid.append(invoice)

    async def charge(ctx):
        limit = asyncio.Semaphore(3)

        async def look_up_and_pay(invoice):
            async with limit:
                await http.post(f"{provider.url}/look-up")
                async with asyncio.timeout(3):
                    await ctx.step(invoice, partial(pay, invoice))

        async with CLIENTS[client]() as http:
            await asyncio.gather(*map(look_up_and_pay, seconds), return_exceptions=True)

    with running_provider(latency=0.01) as provider:
        assert run(queue, store, charge).status == "success"
    assert sorted(paid) == ["next", "quick", "slow"]
