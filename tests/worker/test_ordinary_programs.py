"""Code that works in a program of its own works in a job, though outpost wraps what it calls."""

import pytest

from tests.support.waiting import ended


@pytest.fixture
def result_of(queue, serve):
    def run(code):
        serve(code)
        queue.publish(id="j", handler="job", timeout=10)
        entry = ended(queue, "j", 20)
        assert (entry.status, entry.error) == ("success", None)
        return entry.result

    return run


def test_a_pool_for_each_batch_piles_up_no_open_files(result_of):
    code = """
    import multiprocessing, psutil

    @handler
    def job(ctx):
        before = psutil.Process().num_fds()
        for _ in range(20):
            with multiprocessing.Pool(1) as pool:
                pool.map(abs, [1])
        return psutil.Process().num_fds() - before
    """
    assert result_of(code) < 20


def test_what_an_ended_thread_holds_is_freed_within_the_job(result_of):
    code = """
    import weakref

    @handler
    def job(ctx):
        kept = weakref.WeakSet()
        for _ in range(20):
            kept.add(thread := threading.Thread())
            thread.start()
            thread.join()
        return len(kept)
    """
    assert result_of(code) == 1


def test_work_in_a_thread_pool_may_have_arguments_of_any_name(result_of):
    code = """
    from multiprocessing.pool import ThreadPool

    @handler
    def job(ctx):
        with ThreadPool(1) as pool:
            return pool.apply(dict, kwds={"origin": "LHR"})
    """
    assert result_of(code) == {"origin": "LHR"}


def test_a_script_that_reuses_the_name_of_its_arguments_exits_cleanly(result_of):
    code = """
    import argparse

    def main(*args):
        args = argparse.ArgumentParser().parse_args(args)
        sys.exit(0)

    @handler
    def job(ctx):
        main()
    """
    assert result_of(code) is None


def test_a_task_may_run_code_that_belongs_to_no_module(result_of):
    code = """
    @handler
    async def job(ctx):
        exec("async def rule(): return 1", names := {})
        return await asyncio.gather(names["rule"]())
    """
    assert result_of(code) == [1]


def test_tasks_are_of_the_class_that_the_application_has_put_in_place(result_of):
    code = """
    asyncio.Task = asyncio.tasks.Task = asyncio.tasks._PyTask  # as nest_asyncio does

    @handler
    async def job(ctx):
        await (task := asyncio.create_task(asyncio.sleep(0)))
        return isinstance(task, asyncio.Task)
    """
    assert result_of(code) is True


def test_a_process_forked_beside_a_step_does_not_wait_for_that_step(result_of):
    code = """
    from concurrent.futures import ProcessPoolExecutor

    job, pool = Workflow("job"), ProcessPoolExecutor(1)

    async def fetch():
        raise ConnectionError

    def scrape():
        try:
            asyncio.run(fetch())
        except ConnectionError:
            return "handled"

    @job.task
    async def both(ctx):
        async def beside():
            return await asyncio.get_running_loop().run_in_executor(pool, scrape)

        return await asyncio.gather(ctx.step("pay", lambda: asyncio.sleep(0.1)), beside())
    """
    assert result_of(code) == {"both": [None, "handled"]}


def test_a_process_forked_at_import_can_be_terminated(result_of):
    code = """
    import multiprocessing

    helper = multiprocessing.Process(target=time.sleep, args=[300], daemon=True)
    helper.start()

    @handler
    def job(ctx):
        helper.terminate()
        helper.join(5)
        return helper.exitcode
    """
    assert result_of(code) == -15
