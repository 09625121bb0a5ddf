"""A step's effect happens once, under a key of its own, whatever goes on beside it."""

import asyncio
import hashlib
import json
import multiprocessing.pool
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import anyio
import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from asgiref.sync import async_to_sync
from freezegun import freeze_time

from outpost import Retry, Workflow
from outpost.store import runs
from tests.support.engine import work
from tests.support.provider import running_provider
from tests.support.waiting import eventually


@pytest.fixture
def run(queue, store):
    def go(function, **options):
        workflow = Workflow("w")
        workflow.task(key="t", **options)(function)
        queue.publish(id="j", handler="w")
        eventually(lambda: work(store, workflow) is not None and queue.job("j").ended)
        return queue.job("j")

    return go


def key_of(*scope):
    return hashlib.blake2b(json.dumps(scope).encode(), digest_size=16).hexdigest()


def test_each_step_has_its_own_key_and_the_task_keeps_the_one_it_had(run):
    keys = []

    def task(ctx):
        for name in "abcde":
            ctx.step(name, lambda: keys.append(ctx.idempotency_key))
        return ctx.idempotency_key

    assert run(task).result == {"t": key_of("w", "j", "t")}
    assert len({*keys, key_of("w", "j", "t")}) == 6


def test_a_steps_key_follows_it_into_tasks_threads_and_retries(run):
    seen, pool, old_pool = {}, ThreadPoolExecutor(1), multiprocessing.pool.ThreadPool(1)

    async def task(ctx):
        async def step(name):
            def note():
                seen.setdefault(name, []).append(ctx.idempotency_key)

            async def in_a_task():
                await asyncio.sleep(0.01)
                note()

            note()
            await asyncio.create_task(in_a_task())
            await asyncio.to_thread(note)
            await asyncio.get_running_loop().run_in_executor(pool, note)
            (thread := threading.Thread(target=note)).start()
            thread.join()
            old_pool.apply(note)
            assert ctx.attempt == 2

        await asyncio.gather(*(ctx.step(name, lambda name=name: step(name)) for name in "abc"))

    with pool, old_pool:
        assert run(task, retry=Retry(2)).status == "success"
    assert [(len(keys), len({*keys})) for keys in seen.values()] == [(12, 1)] * 3
    assert len({keys[0] for keys in seen.values()}) == 3


def test_in_a_run_that_the_first_release_began_steps_keep_the_tasks_key(queue, store, redis):
    workflow, keys = Workflow("w"), []
    workflow.task(key="t")(lambda ctx: ctx.step("a", lambda: keys.append(ctx.idempotency_key)))
    digest = hashlib.blake2b(b"null", digest_size=10).hexdigest()
    stored = {"workflow": "w", "version": "1", "digest": digest, "input": "null", "created": 1}
    stored |= {"graph": workflow.graph, "status": "failed", "job": "earlier", "updated": 1}
    redis.hset("outpost:run:j", mapping=stored)
    queue.publish(id="j", handler="w")
    work(store, workflow)
    assert keys == [key_of("w", "j", "t")]


async def with_gather(calls):
    await asyncio.gather(*calls)


async def with_a_task_group(calls):
    async with asyncio.TaskGroup() as group:
        for call in calls:
            group.create_task(call)


async def with_as_completed(calls):
    for call in asyncio.as_completed(calls):
        await call


async def with_wait(calls):
    tasks = [*map(asyncio.create_task, calls)]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    for task in pending:
        task.cancel()
    for task in done:
        task.result()


async def with_timeouts(calls):
    await asyncio.gather(*(asyncio.wait_for(call, 20) for call in calls))


async def with_anyio(calls):
    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(lambda call=call: call)


def on_a_bare_loop(coroutine):
    with closing(asyncio.get_event_loop_policy().new_event_loop()) as loop:
        try:
            return loop.run_until_complete(coroutine)
        finally:
            for task in (left := asyncio.all_tasks(loop)):
                task.cancel()
            loop.run_until_complete(asyncio.wait(left) if left else asyncio.sleep(0))


@pytest.mark.parametrize("own_loop", [None, asyncio.run, on_a_bare_loop])
@pytest.mark.parametrize("where", ["in its step", "outside its step"])
@pytest.mark.parametrize(
    "together",
    [with_gather, with_a_task_group, with_as_completed, with_wait, with_timeouts, with_anyio],
)
def test_steps_in_flight_are_saved_before_a_failure_closes_their_client(
    run, together, where, own_loop
):
    async def bill(ctx):
        limit = asyncio.Semaphore(6)

        async def fail_once(number, place):
            if (number, place, ctx.attempt) == (3, where, 1):
                await asyncio.sleep(0.05)
                raise ConnectionError

        async def pay(number):
            await fail_once(number, "in its step")
            await client.post(f"{provider.url}/{number}")

        async def invoice(number):
            async with limit:
                await fail_once(number, "outside its step")
                await ctx.step(f"pay-{number}", lambda: pay(number))

        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            await together([invoice(number) for number in range(10)])

    with running_provider() as provider:
        task = (lambda ctx: own_loop(bill(ctx))) if own_loop else bill
        assert run(task, retry=Retry(3, on=ConnectionError)).status == "success"
    assert sorted(map(int, provider.charges)) == [*range(10)]


def test_a_step_that_fails_in_a_librarys_task_waits_for_those_that_share_its_client(run):
    def bill(ctx):
        client = httpx.AsyncClient(verify=False, trust_env=False)

        async def pay(name):
            if (name, ctx.attempt) == ("b", 1):
                await asyncio.sleep(0.1)
                raise ConnectionError
            await client.post(f"{provider.url}/{name}")

        with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
            calls = [portal.start_task_soon(ctx.step, name, partial(pay, name)) for name in "abc"]
            for call in as_completed(calls):
                call.result()

    with running_provider(latency=0.4) as provider:
        assert run(bill, retry=Retry(2)).status == "success"
    assert sorted(provider.charges) == [*"abc"]


def test_steps_in_a_shared_pool_finish_and_those_in_line_do_not_begin(run, store):
    pool, paid = ThreadPoolExecutor(3), []

    def pay(number):
        time.sleep(0.05 if number == 0 else 0.5)
        assert number
        paid.append(number)

    def task(ctx):
        steps = [pool.submit(ctx.step, str(n), lambda n=n: pay(n)) for n in range(30)]
        steps[0].result()

    assert run(task).status == "failed"
    saved = [name[-1] for name, _ in runs.read_fields(store, "j") if name.startswith("step:")]
    pool.shutdown()
    assert sorted(map(int, saved)) == sorted(paid)
    assert {1, 2} <= {*paid} <= {*range(1, 6)}  # each thread may just have taken one more


@pytest.mark.parametrize("others", ["in threads", "in tasks"])
def test_a_step_that_fails_in_the_tasks_body_waits_for_those_that_share_its_client(run, others):
    def fail_once(ctx):
        time.sleep(0.05)
        assert ctx.attempt == 2

    def in_threads(ctx):
        with ThreadPoolExecutor() as pool, httpx.Client(verify=False, trust_env=False) as client:
            pay = lambda name: client.post(f"{provider.url}/{name}").status_code  # noqa: E731
            steps = [pool.submit(ctx.step, name, partial(pay, name)) for name in "abc"]
            ctx.step("check", partial(fail_once, ctx))
            return [step.result() for step in steps]

    async def in_tasks(ctx):
        async def pay(name):
            await client.post(f"{provider.url}/{name}")

        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            steps = [asyncio.create_task(ctx.step(name, partial(pay, name))) for name in "abc"]
            await ctx.step("check", lambda: asyncio.to_thread(fail_once, ctx))
            await asyncio.gather(*steps)

    with running_provider(latency=0.3) as provider:
        entry = run(in_threads if others == "in threads" else in_tasks, retry=Retry(2))
    assert (entry.status, sorted(provider.charges)) == ("success", [*"abc"])


@pytest.mark.parametrize("error", [ValueError, TimeoutError])
def test_a_failure_in_the_body_of_a_task_group_cuts_no_step_short(run, error):
    paid = []

    async def pay():
        paid.append(1)
        await asyncio.sleep(1.3)

    async def task(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step("a", pay))
            group.create_task(asyncio.wait_for(ctx.step("b", pay), 60))
            await asyncio.sleep(0.01)
            if ctx.attempt == 1:
                raise error

    assert (run(task, retry=Retry(2)).status, paid) == ("success", [1, 1])


@pytest.mark.parametrize("together", [with_gather, with_a_task_group])
def test_a_step_that_waits_for_a_failed_producer_is_given_up(run, store, together):
    store.settings = store.settings.model_copy(update={"grace": 0.2})

    async def produce():
        await asyncio.sleep(0.01)
        raise OSError("the source broke")

    async def task(ctx):
        await together([produce(), ctx.step("upload", asyncio.Queue().get)])

    assert "the source broke" in run(task).error


def test_steps_go_on_after_a_handled_failure_under_a_frozen_clock(run):
    async def broken():
        raise ValueError

    async def task(ctx):
        try:
            await asyncio.gather(ctx.step("a", lambda: asyncio.sleep(0)), ctx.step("b", broken))
        except ValueError:
            return await ctx.step("refund", lambda: asyncio.sleep(0, "refunded"))

    with freeze_time("2023-01-01"):
        assert run(task).result == {"t": "refunded"}


@pytest.mark.parametrize(("seconds", "calls"), [(0.2, 1), (300, 2)], ids=["slow", "hung"])
def test_a_timeout_around_a_step_lets_it_finish_or_else_cancels_it(run, seconds, calls):
    begun = []

    async def task(ctx):
        async def pay():
            begun.append(1)
            await asyncio.sleep(seconds if ctx.attempt == 1 else 0)

        await asyncio.wait_for(ctx.step("pay", pay), 0.05 if ctx.attempt == 1 else 30)

    assert (run(task, retry=Retry(2, on=TimeoutError)).status, len(begun)) == ("success", calls)


@pytest.mark.parametrize("own_loop", [False, True])
def test_a_timeout_cancels_a_hung_step_that_began_in_an_except_block(run, own_loop):
    async def fall_back(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.step("backup", lambda: asyncio.sleep(8)), 0.05)

    async def on_the_shared_loop(ctx):
        try:
            raise ConnectionError
        except ConnectionError:
            await fall_back(ctx)

    def on_its_own_loop(ctx):
        try:
            raise ConnectionError
        except ConnectionError:
            asyncio.run(fall_back(ctx))

    entry = run(on_its_own_loop if own_loop else on_the_shared_loop)
    assert entry.status == "success" and entry.duration < 6


async def by_timeout(step):
    async with asyncio.timeout(1.5):
        await step


async def by_anyio(step):
    with anyio.fail_after(1.5):
        await step


@pytest.mark.parametrize(
    "limited",
    [
        by_timeout,
        by_anyio,
        lambda step: asyncio.wait_for(step, 1.5),
        lambda step: by_timeout(asyncio.gather(step)),
    ],
    ids=["timeout", "anyio", "wait_for", "in a parent task"],
)
def test_a_timeout_stands_still_while_its_step_waits_behind_a_failure(run, limited):
    seconds, begun = {"slow": 2.2, "declined": 0.1, "quick": 0.2, "next": 0.1, "hung": 60}, []

    async def pay(invoice):
        begun.append(invoice)
        await asyncio.sleep(seconds[invoice])
        if invoice == "declined":
            raise ValueError

    async def task(ctx):
        places, failures = asyncio.Semaphore(3), []

        async def charge(invoice):
            async with places:
                step = ctx.step(invoice, partial(pay, invoice))
                await (step if invoice == "slow" else limited(step))

        for each in asyncio.as_completed([asyncio.create_task(charge(each)) for each in seconds]):
            try:
                await each
            except (ValueError, TimeoutError) as error:
                failures.append(type(error).__name__)
        return failures

    assert run(task).result == {"t": ["ValueError", "TimeoutError"]}
    assert sorted(begun) == sorted(seconds)


def test_a_timeout_around_a_gather_closes_no_client_under_its_steps(run):
    async def task(ctx):
        limit = asyncio.Semaphore(3)

        async def pay(name):
            await client.post(f"{provider.url}/{name}")

        async def invoice(name):
            async with limit:
                await ctx.step(name, partial(pay, name))

        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            await asyncio.wait_for(with_gather(map(invoice, "abcde")), 0.15 * ctx.attempt**5)

    with running_provider(latency=0.4) as provider:
        assert run(task, retry=Retry(2)).status == "success"
    assert sorted(provider.charges) == [*"abcde"]


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, multiprocessing.pool.ThreadPool])
def test_a_step_in_flight_keeps_the_use_of_a_pool_after_its_task_has_failed(run, kind):
    paid = []

    def pay():
        [*pool.map(lambda name: (paid.append(name), time.sleep(0.1)), "abcdef")]

    async def task(ctx):
        step = asyncio.create_task(asyncio.to_thread(ctx.step, "pay", pay))
        await asyncio.sleep(0.05)
        assert ctx.attempt == 2
        await step

    with kind(1) as pool:
        assert (run(task, retry=Retry(2)).status, paid) == ("success", [*"abcdef"])


def test_a_timeout_inside_a_step_works_as_anywhere(run):
    async def fetch():
        try:
            async with asyncio.timeout(0.01):
                await asyncio.sleep(300)
        except TimeoutError:
            return "gave up"

    assert run(lambda ctx: asyncio.run(with_gather([ctx.step("a", fetch)]))).status == "success"


def test_a_step_may_wait_for_a_task_that_fails(run):
    async def broken():
        await asyncio.sleep(0.01)
        raise KeyError("no such rate")

    async def task(ctx):
        rate = asyncio.create_task(broken())
        await ctx.step("convert", lambda: asyncio.wait_for(rate, 60))

    entry = run(task)
    assert "no such rate" in entry.error and entry.duration < 20


def test_a_step_that_is_asked_for_twice_at_once_runs_once(run):
    calls = []

    async def pay():
        calls.append("async")
        await asyncio.sleep(0.05)
        return 1

    def send():
        calls.append("plain")
        time.sleep(0.05)
        return 2

    async def task(ctx):
        paying = [ctx.step("pay", pay) for _ in range(3)]
        sending = [asyncio.to_thread(ctx.step, "send", send) for _ in range(3)]
        return await asyncio.gather(*paying, *sending)

    assert (run(task).result, sorted(calls)) == ({"t": [1] * 3 + [2] * 3}, ["async", "plain"])


def test_a_task_that_has_saved_a_step_goes_on_though_that_made_its_condition_false(run):
    done = []

    def task(ctx):
        ctx.step("charge", lambda: done.append("charge"))
        assert ctx.attempt == 2
        ctx.step("receipt", lambda: done.append("receipt"))

    run(task, condition=lambda ctx: not done, retry=Retry(2))
    assert done == ["charge", "receipt"]


@pytest.mark.parametrize("awaited", [False, True])
def test_a_frozen_exception_comes_out_of_a_step_as_it_is(run, awaited):
    @dataclass(frozen=True)
    class Declined(Exception):
        code: str

    def pay():
        raise Declined("expired")

    async def pay_async():
        pay()

    async def task(ctx):
        try:
            await ctx.step("pay", pay_async if awaited else pay)
        except Declined as declined:
            return declined.code

    assert run(task).result == {"t": "expired"}


def test_an_async_step_fails_also_with_an_exception_that_is_falsy(run):
    class Rejected(Exception):
        def __len__(self):
            return len(self.args)

    async def pay():
        raise Rejected

    assert run(lambda ctx: ctx.step("pay", pay)).status == "failed"


def test_a_step_inside_itself_is_refused(run):
    assert "inside itself" in run(lambda ctx: ctx.step("a", lambda: ctx.step("a", int))).error


def test_a_task_that_returns_early_is_finished_only_after_its_steps(run):
    paid = []

    async def pay(number):
        await asyncio.sleep(0.1 * number)
        paid.append(number)

    async def task(ctx):
        steps = [asyncio.create_task(ctx.step(str(n), lambda n=n: pay(n))) for n in range(3)]
        await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)

    assert (run(task).status, paid) == ("success", [0, 1, 2])


@pytest.mark.parametrize("ending", ["raises", "returns"])
@pytest.mark.parametrize(
    "run_loop",
    [lambda main: asyncio.run(main()), lambda main: async_to_sync(main)()],
    ids=["asyncio.run", "async_to_sync"],
)
def test_a_tasks_own_loop_is_not_shut_down_under_its_steps(run, run_loop, ending):
    paid = []

    async def pay(name):
        paid.append(name)
        await asyncio.sleep(0.3)

    def task(ctx):
        async def main():
            steps = [asyncio.create_task(ctx.step(name, partial(pay, name))) for name in "abc"]
            _, pending = await asyncio.wait(steps, timeout=0.05)
            assert ending == "returns" or not pending
            return len(pending)

        assert run_loop(main) == 0

    assert (run(task, retry=Retry(2)).status, paid) == ("success", [*"abc"])


def test_a_loop_that_is_run_again_and_again_may_feed_a_step(run):
    def task(ctx):
        async def start():
            return asyncio.create_task(ctx.step("upload", rows.get))

        rows = asyncio.Queue()
        with asyncio.Runner() as runner:
            step = runner.run(start())
            runner.run(asyncio.sleep(0.01))
            runner.run(rows.put("row"))
            return runner.run(asyncio.wait_for(step, 60))

    entry = run(task)
    assert entry.result == {"t": "row"} and entry.duration < 20


def test_a_clean_exit_ends_only_the_step_that_wraps_the_script(run):
    def task(ctx):
        return [ctx.step("script", sys.exit), ctx.step("next", lambda: "ran")]

    assert run(task).result == {"t": [None, "ran"]}
