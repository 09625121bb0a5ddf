import textwrap

import pytest

HANDLERS = """
import asyncio, ctypes, logging, multiprocessing, os, re, signal, subprocess, sys, time
import structlog
from evidence import mark, wait_for
from outpost import Outcome, Retry, Workflow, handler

@handler
def pid(ctx):
    return os.getpid()

@handler
def broken(ctx):
    mark(f"attempt {ctx.attempt}")
    raise ValueError("no such redis://user:hunter2@db")

@handler
def gated(ctx):
    mark(f"started {ctx.job_id} {os.getpid()}")
    wait_for(ctx.input or "gate")
    mark(f"finished {ctx.job_id}")

@handler
def hostile(ctx):
    mark(f"attempt {ctx.attempt}")
    if ctx.input == "segfault":
        ctypes.string_at(0)
    if ctx.input == "exit":
        os._exit(0)
    if ctx.input == "gil":
        re.match("(a+)+$", "a" * 64 + "b")
    while True:
        try:
            time.sleep(1)
        except BaseException:
            pass

@handler
def spawner(ctx):
    plain = subprocess.Popen(["sleep", "300"])
    detached = "sleep 300 >/dev/null 2>&1 & echo $!"
    daemon = subprocess.check_output(detached, shell=True, start_new_session=True)
    mark(f"pids {os.getpid()} {plain.pid} {int(daemon)}")
    wait_for("gate")

@handler
def polite(ctx):
    mark("started")
    while not ctx.cancelled:
        time.sleep(0.01)
    mark("cleaned up")
    ctx.checkpoint()

@handler
async def chatty(ctx):
    await asyncio.sleep(0)
    structlog.contextvars.bind_contextvars(**{ctx.job_id: 1})
    ctx.log.info("from_ctx")
    structlog.get_logger().info("from_structlog")
    logging.getLogger("app").warning("from_logging")
    return id(asyncio.get_running_loop())

@handler
def greedy(ctx):
    greedy.function.hoard = b"x" * 300_000_000
    time.sleep(0.1)
    return os.getpid()

@handler
def pooled(ctx):
    for _ in range(5):
        with multiprocessing.Pool(2) as pool:
            values = pool.map(abs, [1, -2])
    sleeper = multiprocessing.Process(target=time.sleep, args=[300])
    sleeper.start()
    sleeper.terminate()
    sleeper.join()
    ctx.checkpoint()
    return [values, sleeper.exitcode]

grouped = Workflow("grouped")

@grouped.task
async def fan(ctx):
    async def one_of_many():
        ctx.step("first", lambda: (mark("started"), wait_for("gate")))
        ctx.step("second", lambda: mark("second"))

    async with asyncio.TaskGroup() as group:
        group.create_task(one_of_many())

three = Workflow("three")

@three.task
def one(ctx):
    mark("one")

@three.task(after=one)
def two(ctx):
    mark(f"two {os.getpid()} {subprocess.Popen(['sleep', '300']).pid}")
    wait_for("gate")
    return os.getpid()

@three.task(after=two)
def last(ctx):
    mark("last")
    return ctx.result(two)

timed = Workflow("timed", concurrency=2)

@timed.task(timeout=0.5, retry=Retry(2))
def slow(ctx):
    mark(f"slow {ctx.attempt}")
    if ctx.attempt <= ctx.input:
        time.sleep(300)
    open("gate", "w").close()

@timed.task
def sibling(ctx):
    mark(f"sibling {ctx.attempt}")
    if ctx.input < 2:
        wait_for("gate")

def heard(error, failure):
    mark(f"heard {failure.job_id} {type(error).__name__}")
    raise RuntimeError("a broken hook must not matter")
"""


PRELUDE = """
import asyncio, os, signal, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from evidence import mark, wait_for
from outpost import Outcome, Retry, Workflow, handler
"""


@pytest.fixture
def serve(project):
    """Write these handlers, after the usual imports, and start a worker for them."""

    def start(code, *flags, **environment):
        project.write("jobs.py", PRELUDE + textwrap.dedent(code))
        worker = project.start("worker", "jobs", *flags, **environment)
        worker.await_event("worker_started")
        return worker

    return start


@pytest.fixture
def start_worker(project):
    project.write("handlers.py", HANDLERS)

    def start(*flags, **environment):
        worker = project.start("worker", "handlers", *flags, **environment)
        worker.await_event("worker_started")
        return worker

    return start
