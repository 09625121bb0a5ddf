"""Nothing that an attempt started goes on after the report of its failure."""

import signal
import subprocess
import time

import psycopg
import pytest

from outpost import Retry
from tests.support.engine import work
from tests.support.project import is_running
from tests.support.provider import running_provider
from tests.support.waiting import ended, eventually

NEXT = """
@handler
async def pid(ctx):
    await asyncio.sleep(0.3)
    return os.getpid()
"""


def next_pid(queue, job_id="next"):
    """Runs a job that takes long enough for whatever was left running to show itself."""
    queue.publish(id=job_id, handler="pid")
    return ended(queue, job_id).result


@pytest.mark.parametrize(
    "how",
    [
        "await asyncio.gather(*map(call, range(50)))",
        "for task in [*map(asyncio.create_task, map(call, range(50)))]: await task",
        "await asyncio.gather(*map(asyncio.shield, map(call, range(50))))",
    ],
)
def test_asyncio_tasks_are_cancelled_and_awaited_in_the_same_process(queue, project, serve, how):
    code = f"""
async def call(number):
    try:
        await asyncio.sleep(20 if number else 0.01)
        assert number
        mark("called")
    finally:
        await asyncio.sleep(0.02)
        mark(f"closed {{os.getpid()}}")

@handler
async def fan(ctx):
    {how}
"""
    serve(code + NEXT)
    queue.publish(id="j", handler="fan")
    assert ended(queue, "j").status == "failed"
    at_the_report = project.marks()
    assert [f"closed {next_pid(queue)}"] * 50 == at_the_report == project.marks()


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=tick).start()",
        "threading.Thread(target=tick, daemon=True).start()",
        "threading.Timer(0.5, tick).start()",
        "pool.submit(tick)",
        "__import__('multiprocessing').Pool(1).apply_async(tick)",
        "__import__('concurrent.futures').futures.ProcessPoolExecutor(1).submit(tick)",
        "asyncio.get_running_loop().run_in_executor(None, tick)",
        "asyncio.create_task(stubborn())",
        "subprocess.Popen(TICK, shell=True)",
        "subprocess.run(f'({TICK}) &', shell=True, start_new_session=True)",
        "await asyncio.create_subprocess_shell(TICK)",
    ],
)
def test_what_cannot_be_cancelled_is_dead_before_the_report(queue, project, serve, start):
    code = f"""
import atexit
pool, TICK = ThreadPoolExecutor(1), "while :; do echo tick >> marks; sleep 0.01; done"
pool.submit(int).result()
idle = __import__("concurrent.futures").futures.ProcessPoolExecutor(1)
idle.submit(int).result()

def tick():
    while True:
        mark("tick")
        time.sleep(0.01)

async def stubborn():
    while True:
        try:
            mark("tick")
            await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            pass

@handler
async def leave(ctx):
    atexit.register(mark, "flushed")
    {start}
    await asyncio.sleep(0.05)
    raise ValueError("boom")

def heard(error, failure):
    mark(f"heard {{error}}")
"""
    worker = serve(code + NEXT, "--on-error", "jobs:heard")
    queue.publish(id="j", handler="leave")
    entry = ended(queue, "j", 20)
    at_the_report = project.marks()
    assert (entry.error, entry.attempts) == ("ValueError: boom", 1)
    assert next_pid(queue) and project.marks() == at_the_report
    assert [each for each in at_the_report if each != "tick"] == ["heard boom", "flushed"]
    assert "boom" in worker.await_event("job_failed")["exception"]


def test_idle_pools_do_not_cost_the_process(queue, serve):
    code = """
import multiprocessing.pool, queue
pools = []

@handler
async def use(ctx):
    pools.extend([ThreadPoolExecutor(2), multiprocessing.pool.ThreadPool(2), queue.Queue()])
    threading.Thread(target=pools[2].get, daemon=True).start()
    pools[0].submit(int).result(), pools[1].apply(int), await asyncio.to_thread(int)
    subprocess.run(["true"])
    raise ValueError(os.getpid())
"""
    serve(code + NEXT)
    queue.publish(id="j", handler="use")
    assert ended(queue, "j").error == f"ValueError: {next_pid(queue)}"


def test_a_tasks_retry_never_runs_beside_what_its_first_attempt_left(queue, project, serve):
    serve(
        """
        flow = Workflow("flow")

        def tick():
            while True:
                mark("tick")
                time.sleep(0.01)

        @flow.task(retry=Retry(2))
        def task(ctx):
            mark(f"attempt {ctx.attempt}")
            if ctx.attempt == 1:
                threading.Thread(target=tick).start()
                raise OSError
            time.sleep(0.2)
        """,
        "--concurrency=2",
    )
    queue.publish(id="j", handler="flow")
    assert (ended(queue, "j").status, queue.job("j").attempts) == ("success", 1)
    assert project.marks()[-1] == "attempt 2"


def test_a_failed_task_spares_the_subprocess_of_the_one_beside_it(queue, serve):
    serve(
        """
        flow = Workflow("flow", concurrency=2)

        @flow.task(retry=Retry(2))
        def flaky(ctx):
            time.sleep(0.1)
            assert ctx.attempt == 2
            mark("retried")

        @flow.task
        def export(ctx):
            return subprocess.run("until [ -e marks ]; do sleep 0.02; done", shell=True).returncode
        """
    )
    queue.publish(id="j", handler="flow")
    assert ended(queue, "j").result == {"export": 0}


def test_a_tasks_timeout_does_not_repeat_a_step_of_the_task_beside_it(queue, project, serve):
    serve(
        """
        flow = Workflow("flow", concurrency=2)

        @flow.task(timeout=0.2, retry=Retry(2))
        def stuck(ctx):
            mark(f"stuck {ctx.attempt}")
            time.sleep(300 if ctx.attempt == 1 else 0)

        @flow.task
        def bill(ctx):
            for number in "12":
                ctx.step(number, lambda: (mark(number), time.sleep(1)))
        """
    )
    queue.publish(id="j", handler="flow")
    assert ended(queue, "j").status == "success"
    assert sorted(project.marks()) == ["1", "2", "stuck 1", "stuck 2"]


def test_in_a_tests_own_process_a_failure_kills_only_what_the_job_started(queue, store, postgres):
    url, left = postgres.create_database(), []

    def broken(ctx):
        left.extend([psycopg.connect(url), subprocess.Popen(["sleep", "300"])])
        raise ValueError

    queue.publish(id="j", handler="broken")
    work(store, broken=broken)
    with left[0] as connection:  # its process is a grandchild of this one, and just as new
        assert connection.execute("SELECT 1").fetchone() == (1,)
    assert left[1].wait(5) == -signal.SIGKILL


def test_a_failure_spares_a_shared_process_pool_where_the_process_stays(project):
    project.write(
        "jobs.py",
        """
        from concurrent.futures import ProcessPoolExecutor
        from outpost import Retry, Workflow

        flow, pool = Workflow("flow"), ProcessPoolExecutor(1)

        @flow.task(retry=Retry(2))
        def task(ctx):
            assert pool.submit(abs, ctx.attempt).result() == 2
        """,
    )
    assert project.run("run", "flow", "jobs").returncode == 0


def test_tasks_on_a_loop_that_a_failed_job_stopped_do_not_run_in_the_next(queue, project, serve):
    serve(
        """
        async def call(number, name):
            await asyncio.sleep(0.1 * number)
            assert number or name == "good"
            mark(name)

        @handler
        def fan(ctx):
            calls = asyncio.gather(*(call(number, ctx.job_id) for number in range(3)))
            asyncio.get_event_loop().run_until_complete(calls)
        """
    )
    queue.publish_many({"id": name, "handler": "fan"} for name in ("bad", "good"))
    assert (ended(queue, "good").status, project.marks()) == ("success", ["good"] * 3)


def test_a_redis_outage_does_not_make_the_steps_beside_a_save_time_out(
    queue, redis, project, serve
):
    serve(
        """
        flow = Workflow("flow")

        async def pay(number):
            mark(number)
            await asyncio.to_thread(wait_for, "gate")
            async with asyncio.timeout(1):
                for _ in range(2 * number):
                    await asyncio.sleep(0.05)

        @flow.task(retry=Retry(2))
        async def bill(ctx):
            await asyncio.gather(*(ctx.step(str(n), lambda n=n: pay(n)) for n in range(3)))
        """
    )
    queue.publish(id="j", handler="flow")
    eventually(lambda: len(project.marks()) == 3)
    redis.execute_command("CLIENT", "PAUSE", 2000, "WRITE")
    project.write("gate")
    assert (ended(queue, "j").status, sorted(project.marks())) == ("success", [*"012"])


@pytest.mark.parametrize("command", ["worker", "run"])
def test_a_stop_while_steps_are_being_started_cuts_none_off_from_its_client(
    queue, project, command
):
    project.write(
        "jobs.py",
        """
        import asyncio, os, httpx, outpost
        flow = outpost.Workflow("flow")

        @flow.task
        async def bill(ctx):
            async def pay(number):
                await client.post(f"/{number}")

            async with httpx.AsyncClient(base_url=os.environ["URL"], trust_env=False) as client:
                steps = []
                for n in range(8):
                    steps.append(asyncio.create_task(ctx.step(str(n), lambda n=n: pay(n))))
                    await asyncio.sleep(0.1)
                await asyncio.gather(*steps)
        """,
    )
    queue.publish(id="j", handler="flow")
    arguments = ["run", "flow", "jobs", "--run-id=r"] if command == "run" else ["worker", "jobs"]
    with running_provider(latency=0.4) as provider:
        first = project.start(*arguments, URL=provider.url)
        eventually(lambda: len(provider.charges) >= 2)
        first.stop()
        project.run(*arguments, *["--burst"] * (command == "worker"), URL=provider.url)
    assert sorted(provider.charges) == [*"01234567"]


def test_a_script_that_exits_cleanly_on_a_signal_has_not_succeeded(queue, serve):
    serve(
        """
        @handler
        def script(ctx):
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(300)
        """
    )
    queue.publish(id="j", handler="script")
    assert ended(queue, "j").status == "failed"


def test_a_shared_httpx_client_outlives_the_failures_of_its_jobs(queue, serve):
    code = """
import httpx
client = None

@handler
async def call(ctx):
    global client
    limits = httpx.Limits(max_connections=4)
    client = client or httpx.AsyncClient(base_url=os.environ["URL"], limits=limits, timeout=5)

    async def fail():
        await asyncio.sleep(ctx.input)
        raise ValueError

    calls = [client.post(f"/{ctx.job_id}") for _ in range(12)]
    await asyncio.gather(*calls, *([] if ctx.input is None else [fail()]))
    return os.getpid()
"""
    with running_provider(latency=0.01) as provider:
        serve(code, URL=provider.url, NO_PROXY="*")
        for number in range(40):
            queue.publish(id=f"bad-{number}", handler="call", input=number * 0.0007)
            queue.publish(id=f"good-{number}", handler="call")
        assert [ended(queue, f"good-{n}").error for n in range(40)] == [None] * 40


def test_a_database_pool_first_opened_in_a_failed_attempt_still_reconnects(queue, serve, postgres):
    code = """
from psycopg_pool import AsyncConnectionPool
pool = None

@handler
async def query(ctx):
    global pool
    pool = pool or AsyncConnectionPool(os.environ["URL"], min_size=1, max_size=4, timeout=10)

    async def one():
        async with pool.connection() as connection:
            await connection.execute("SELECT pg_sleep(0.02)")
            await connection.close()  # so that the pool's own tasks must replace it

    await asyncio.gather(*(one() for _ in range(6)))
    if ctx.input:
        raise ValueError(os.getpid())
    return os.getpid()
"""
    serve(code, URL=postgres.create_database())
    queue.publish_many({"id": name, "handler": "query", "input": name == "a"} for name in "abc")
    assert {f"ValueError: {ended(queue, name).result}" for name in "bc"} == {queue.job("a").error}


def test_an_applications_own_pool_still_works_after_its_task_was_cancelled(queue, serve):
    serve(
        """
        class Pool:
            def __init__(self):
                self.requests = asyncio.Queue()
                self.task = asyncio.create_task(self.answer())

            async def answer(self):
                while True:
                    (await self.requests.get()).set_result("row")

        pools = []

        @handler
        async def query(ctx):
            pools or pools.append(Pool())
            pools[0].requests.put_nowait(row := asyncio.Future())
            assert await asyncio.wait_for(row, 5) == ctx.input
        """
    )
    queue.publish_many({"id": each, "handler": "query", "input": each} for each in ("bad", "row"))
    assert [ended(queue, each).status for each in ("bad", "row")] == ["failed", "success"]


def test_cancelling_an_async_job_cancels_its_tasks_and_kills_its_subprocess(queue, project, serve):
    serve(
        """
        async def call():
            try:
                await asyncio.sleep(300)
            finally:
                mark("closed")

        @handler
        async def slow(ctx):
            tasks = [asyncio.create_task(call()) for _ in range(3)]
            mark(subprocess.Popen(["sleep", "300"]).pid)
            await asyncio.wait(tasks)
        """
    )
    queue.publish(id="j", handler="slow")
    sleeper = int(project.await_mark(""))
    queue.cancel("j")
    assert ended(queue, "j").status == "cancelled"
    assert (project.marks()[1:], is_running(sleeper)) == (["closed"] * 3, False)


def test_a_cancel_lets_steps_finish_so_that_a_retry_repeats_none(queue, serve):
    code = """
        import httpx
        flow = Workflow("flow")

        @flow.task
        async def bill(ctx):
            limit = asyncio.Semaphore(3)

            async def pay(name):
                await asyncio.wait_for(client.post(f"/{name}"), 30)

            async def invoice(name):
                async with limit:
                    await ctx.step(name, lambda: pay(name))

            async with httpx.AsyncClient(base_url=os.environ["URL"], trust_env=False) as client:
                await asyncio.gather(*map(invoice, "abcde"))
    """
    with running_provider(latency=1.5) as provider:
        serve(code, "--lease=2", URL=provider.url)
        queue.publish(id="j", handler="flow")
        eventually(lambda: provider.charges)
        queue.cancel("j")
        assert (ended(queue, "j").status, len(provider.charges)) == ("cancelled", 3)
        queue.retry("j")
        assert (ended(queue, "j").status, sorted(provider.charges)) == ("success", [*"abcde"])


def test_a_job_that_returns_when_it_is_cancelled_leaves_no_subprocess(queue, project, serve):
    serve(
        """
        @handler
        def polite(ctx):
            mark(subprocess.Popen(["sleep", "300"]).pid)
            while not ctx.cancelled:
                time.sleep(0.01)
        """
    )
    queue.publish(id="j", handler="polite")
    sleeper = int(project.await_mark(""))
    queue.cancel("j")
    assert ended(queue, "j") and not is_running(sleeper)


def test_an_async_job_that_watches_for_a_cancel_is_left_to_clean_up(queue, project, serve):
    serve(
        """
        @handler
        async def polite(ctx):
            mark("started")
            while not ctx.cancelled:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            mark("cleaned up")
            ctx.checkpoint()
        """
    )
    queue.publish(id="j", handler="polite")
    project.await_mark("started")
    queue.cancel("j")
    assert (ended(queue, "j").status, project.marks()[-1]) == ("cancelled", "cleaned up")


@pytest.mark.parametrize(
    "together",
    [
        "await asyncio.gather(*map(invoice, range(6)))",
        "await asyncio.gather(*map(invoice, range(6)), return_exceptions=True)",
        "await asyncio.wait([*map(asyncio.create_task, map(invoice, range(6)))])",
        "ThreadPool(3).map(lambda number: asyncio.run(invoice(number)), range(6), 1)",
    ],
)
def test_a_deploy_in_the_middle_of_steps_drops_and_repeats_none(queue, project, serve, together):
    code = f"""
from multiprocessing.pool import ThreadPool
flow = Workflow("flow")

@flow.task
async def bill(ctx):
    limit = asyncio.Semaphore(3)

    async def pay(number):
        mark(number)
        await asyncio.to_thread(wait_for, "gate")
        await asyncio.sleep(0.1 * (number % 3))
        ctx.step(f"receipt-{{number}}", int)

    async def invoice(number):
        async with limit:
            await ctx.step(f"pay-{{number}}", lambda: pay(number))

    {together}
"""
    worker = serve(code)
    queue.publish(id="j", handler="flow")
    eventually(lambda: len(project.marks()) == 3)
    worker.signal(signal.SIGTERM)
    worker.await_event("worker_stopping")
    project.write("gate")
    assert (worker.wait(), queue.job("j").status, len(project.marks())) == (0, "queued", 3)
    serve(code)
    assert (ended(queue, "j").status, sorted(project.marks())) == ("success", [*"012345"])


@pytest.mark.parametrize("status", [0, 3])
@pytest.mark.parametrize("wait", ["await task", "await asyncio.sleep(300)"])
def test_an_exit_in_an_asyncio_task_fails_only_its_job(queue, serve, wait, status):
    code = f"""
async def leave():
    sys.exit({status})

@handler
async def parent(ctx):
    task = asyncio.create_task(leave())
    {wait}
"""
    serve(code + NEXT)
    queue.publish(id="j", handler="parent")
    assert f"SystemExit({status})" in ended(queue, "j", 15).error
    assert next_pid(queue)


def test_a_clean_exit_is_a_success_and_any_other_a_failure(queue, serve):
    serve(
        """
        flow = Workflow("flow")
        flow.task(key="script")(lambda ctx: sys.exit(ctx.input))
        flow.task(key="after", after="script")(lambda ctx: "ran")
        plain = handler("plain")(lambda ctx: sys.exit(ctx.input))

        @handler
        async def awaited(ctx):
            await asyncio.to_thread(sys.exit, ctx.input)
        """
    )
    for name in ("plain", "awaited", "flow"):
        for code, status in [(0, "success"), (None, "success"), (2, "failed"), ("no", "failed")]:
            queue.publish(id=f"{name}-{code}", handler=name, input=code)
            assert ended(queue, f"{name}-{code}").status == status
    assert queue.job("flow-0").result == {"after": "ran"}


@pytest.mark.parametrize("name", ["plain", "awaited", "task", "step"])
def test_a_forked_copy_exits_with_its_own_status_and_reports_nothing(queue, serve, name):
    serve(
        """
        def fork(ctx):
            if not (pid := os.fork()):
                return eval(ctx.input)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

        plain, task, step = handler("plain")(fork), Workflow("task"), Workflow("step")
        task.task(key="status")(fork)
        step.task(key="status")(lambda ctx: ctx.step("fork", lambda: fork(ctx)))

        @handler
        async def awaited(ctx):
            return fork(ctx)
        """
    )
    for code, status in [("sys.exit(3)", 3), ("1/0", 1), ("sys.exit('no')", 1), ("7", 0)]:
        queue.publish(id=code, handler=name, input=code)
        assert ended(queue, code).result in (status, {"status": status})


def test_retry_on_looks_inside_exception_groups(queue, serve):
    serve(
        """
        import builtins

        async def call(name):
            raise getattr(builtins, name)("refused")

        @handler
        async def grouped(ctx):
            async with asyncio.TaskGroup() as group:
                group.create_task(call(ctx.input))
        """
    )
    for name, attempts in [("ConnectionResetError", 3), ("ValueError", 1)]:
        queue.publish(id=name, handler="grouped", input=name, retry=Retry(3, on=ConnectionError))
        assert ended(queue, name).attempts == attempts
        assert f"{name}: refused" in queue.job(name).error


def test_a_job_that_lost_its_lease_cannot_publish(queue, redis, project, serve):
    worker = serve(
        """
        @handler
        def parent(ctx):
            mark("started")
            wait_for("gate")
            try:
                ctx.publish(id="child", handler="parent")
            finally:
                mark("tried")
        """
    )
    queue.publish(id="j", handler="parent")
    project.await_mark("started")
    worker.signal(signal.SIGSTOP)  # or it would kill the job before it could try
    time.sleep(0.1)
    redis.delete("outpost:leases")
    project.write("gate")
    project.await_mark("tried")
    assert queue.job("child") is None
