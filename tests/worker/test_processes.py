"""The processes that run jobs: what they import, what they keep, and how they are replaced."""

import os
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest

from tests.support.waiting import ended, eventually

PID = """
@handler
def pid(ctx):
    return os.getpid()
"""


def run_all(queue, handler, inputs):
    jobs = [{"id": f"{handler}-{n}", "handler": handler, "input": v} for n, v in enumerate(inputs)]
    queue.publish_many(jobs)
    return [ended(queue, job["id"], 90) for job in jobs]


@pytest.mark.parametrize("command", ["worker", "dev"])
def test_a_connection_opened_at_import_is_each_processs_own(queue, project, postgres, command):
    project.write(
        "jobs.py",
        """
        import os, psycopg, outpost

        database = psycopg.connect(os.environ["URL"], autocommit=True)
        database.execute("CREATE TABLE IF NOT EXISTS made_at_import (id int)")

        @outpost.handler
        def row(ctx):
            return database.execute("SELECT %s, pg_sleep(0.02)", [ctx.input]).fetchone()[0]
        """,
    )
    flags = ["--port=0"] * (command == "dev")
    project.start(command, "jobs", "--concurrency=3", *flags, URL=postgres.create_database())
    queue.publish_many(
        {"id": str(n), "handler": "row", "input": n, "timeout": 10} for n in range(30)
    )
    assert [ended(queue, str(n)).result for n in range(30)] == [*range(30)]


@pytest.mark.parametrize("ending", ["job limit", "burst", "SIGTERM"])
def test_setup_runs_in_the_jobs_process_which_exits_as_any_program(queue, project, serve, ending):
    project.write(
        "hooks.py",
        """
        import atexit, os
        from evidence import mark

        def setup():
            atexit.register(mark, f"atexit {os.getpid()}")
        """,
    )
    code = """
        import logging.handlers
        report = open("report", "a")
        to_file = logging.FileHandler("lines")
        logging.getLogger("audit").addHandler(logging.handlers.MemoryHandler(99, target=to_file))

        @handler
        def write(ctx):
            report.write("buffered")
            logging.getLogger("audit").warning("kept")
            threading.Thread(target=lambda: (time.sleep(0.5), mark("sent"))).start()
            return os.getpid()
    """
    queue.publish(id="j", handler="write")
    flags = ["--setup=hooks:setup", *["--burst"] * (ending == "burst")]
    worker = serve(code, *flags, OUTPOST_MAX_JOBS_PER_CHILD="1" if ending == "job limit" else "")
    pid = ended(queue, "j").result
    if ending != "job limit":
        assert (worker.stop() if ending == "SIGTERM" else worker.wait()) == 0
    eventually(lambda: (project.folder / "report").read_text() == "buffered", 10)
    assert project.marks() == ["sent", f"atexit {pid}"]
    assert (project.folder / "lines").read_text() == "kept\n"


def test_a_thread_that_never_ends_does_not_keep_a_process_from_flushing(queue, project, serve):
    worker = serve(
        """
        import atexit
        atexit.register(mark, "flushed")
        leak = handler("leak")(lambda ctx: threading.Thread(target=time.sleep, args=[300]).start())
        """
    )
    run_all(queue, "leak", [None])
    assert (worker.stop(), project.marks()) == (0, ["flushed"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [("1 / 0", "jobs.py, line 2): ZeroDivisionError"), ("os._exit(7)", "exited with status 7")],
)
def test_a_module_that_does_not_import_stops_the_worker_at_start(queue, project, line, cause):
    project.write("jobs.py", f"import os\n{line}")
    queue.publish(id="j", handler="pid")
    done = project.run("worker", "jobs", "--concurrency=3")
    assert (done.returncode, queue.job("j").status) == (1, "queued")
    assert cause in done.stderr.splitlines()[-1] and "Traceback" not in done.stderr


def test_a_module_that_stops_importing_stops_the_worker_and_charges_no_job(queue, project, serve):
    code = """
        @handler
        def gated(ctx):
            mark("started")
            wait_for(ctx.input)
    """
    worker = serve(code, "--concurrency=2", OUTPOST_MAX_JOBS_PER_CHILD="3")
    queue.publish(id="long", handler="gated", input="gate")
    project.await_mark("started")
    project.write("jobs.py", "def broken(:")
    queue.publish_many({"id": str(n), "handler": "gated", "input": "marks"} for n in range(9))
    worker.await_event("worker_stopping")
    project.write("gate")
    assert worker.wait() == 1
    assert "SyntaxError" in worker.output.splitlines()[-1]
    assert queue.job("long").status == "success"
    outcomes = {(queue.job(str(n)).status, queue.job(str(n)).attempts) for n in range(9)}
    assert ("queued", 0) in outcomes <= {("queued", 0), ("success", 1)}


def test_a_lone_process_may_bind_a_port_at_import(queue, project, serve):
    code = "import socket\nserver = socket.create_server(('127.0.0.1', int(os.environ['PORT'])))"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    worker = serve(code + PID, PORT=port, OUTPOST_MAX_JOBS_PER_CHILD="2")
    assert len({entry.result for entry in run_all(queue, "pid", range(5))}) == 3
    assert worker.stop() == 0
    done = project.run("worker", "jobs", "--concurrency=2", PORT=port)
    assert done.returncode == 1 and "use --preload" in done.stderr


def test_jobs_go_on_while_a_replacement_imports(queue, project, serve):
    code = """
if os.path.exists("slow"):
    mark("importing")
    wait_for("gate")
time.sleep(0.15)
"""
    serve(code + PID, OUTPOST_MAX_JOBS_PER_CHILD="20")
    project.write("slow")
    (first,) = {entry.result for entry in run_all(queue, "pid", range(60))}
    project.await_mark("importing")
    project.write("gate")
    numbers = iter(range(10**6))

    def pid_now():
        queue.publish(id=(job_id := f"later-{next(numbers)}"), handler="pid")
        return ended(queue, job_id).result

    eventually(lambda: pid_now() != first)


def test_after_one_kill_a_spare_process_stands_by_for_the_next(queue, project, serve):
    serve("mark(os.getpid())\nhang = handler('hang')(lambda ctx: time.sleep(300))" + PID)
    queue.publish(id="first", handler="hang", timeout=0.2)
    eventually(lambda: len(project.marks()) == 3)
    loaded = project.marks()
    queue.publish(id="second", handler="hang", timeout=0.2)
    assert str(run_all(queue, "pid", [None])[0].result) in loaded


def test_a_burst_goes_on_when_a_spare_is_killed(queue, project, serve):
    code = """
        mark(os.getpid())
        gated = handler("gated")(lambda ctx: (mark("started"), wait_for("gate")))
        hang = handler("hang")(lambda ctx: time.sleep(300))
    """
    queue.publish(id="first", handler="hang", timeout=0.2)
    queue.publish(id="j", handler="gated")
    worker = serve(code, "--burst")
    eventually(lambda: len(project.marks()) == 4)
    busy = queue.job("j").status
    idle = [int(each) for each in project.marks()[1:] if each.isdigit()]
    os.kill(min(idle, key=lambda pid: psutil.Process(pid).num_fds()), signal.SIGKILL)
    worker.await_event("child_died")
    project.write("gate")
    assert (busy, worker.wait(), queue.job("j").attempts) == ("running", 0, 1)


def test_preload_imports_once_and_warns_of_what_the_fork_breaks(queue, project, serve):
    code = """
import socket
mark(os.getpid())
server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=time.sleep, args=[300], name="refresher", daemon=True).start()
"""
    worker = serve(code + PID, "--preload", "--concurrency=2", OUTPOST_MAX_JOBS_PER_CHILD="2")
    assert len({entry.result for entry in run_all(queue, "pid", range(8))}) >= 4
    assert project.marks() == [str(worker.pid)]
    assert worker.events("socket_open_at_fork")[0]["address"].startswith("127.0.0.1:")
    assert [each["thread"] for each in worker.events("thread_running_at_fork")] == ["refresher"]


GEVENT = """
import gevent.monkey
gevent.monkey.patch_all()
import asyncio, os, subprocess, time, gevent, outpost

@outpost.handler
def green(ctx):
    gevent.joinall([gevent.spawn(time.sleep, 0.001) for _ in range(3)], raise_error=True)
    subprocess.run(["true"], check=True)
    assert ctx.input % 5
    return os.getpid()

flow = outpost.Workflow("flow", concurrency=2)

@flow.task
def plain(ctx):
    key = lambda: gevent.spawn(lambda: ctx.idempotency_key).get()
    return len({ctx.step(name, key) for name in "abc"})

@outpost.handler
def leave(ctx):
    gevent.spawn_later(0.1, lambda: open("marks", "w").write("too late"))
    raise ValueError

nap = outpost.handler("nap")(lambda ctx: time.sleep(0.3))

@flow.task
async def awaited(ctx):
    return await ctx.step("a", lambda: asyncio.sleep(0.001, 2))
"""


def test_a_worker_whose_modules_use_gevent_runs_on_through_replacements(queue, project):
    project.write("jobs.py", GEVENT)
    worker = project.start("worker", "jobs", OUTPOST_MAX_JOBS_PER_CHILD="5")
    entries = run_all(queue, "green", range(20))
    assert [each.status for each in entries] == ["failed", *["success"] * 4] * 4
    assert len({each.result for each in entries} - {None}) == 4
    assert run_all(queue, "flow", [0])[0].result == {"plain": 3, "awaited": 2}
    assert [run_all(queue, name, [0])[0].status for name in ("leave", "nap")] == [
        "failed",
        "success",
    ]
    assert project.marks() == []
    assert worker.stop() == 0
    assert not worker.events("child_died")


def test_preload_is_refused_with_gevent(project):
    project.write("jobs.py", GEVENT)
    done = project.run("worker", "jobs", "--preload")
    assert done.returncode == 1 and "Leave out --preload" in done.stderr


def test_healthz_fails_while_no_process_can_run_a_job(queue, project, serve):
    code = "if os.path.exists('stuck'): wait_for('gate')" + PID
    worker = serve(code, "--probe-port=0", "--probe-host=127.0.0.1", OUTPOST_MAX_JOBS_PER_CHILD="9")
    url = f"http://127.0.0.1:{worker.await_event('probes_listening')['port']}/healthz"

    def status():
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status
        except urllib.error.HTTPError as error:
            return error.code

    assert status() == 200
    project.write("stuck")
    run_all(queue, "pid", range(9))
    eventually(lambda: status() == 503)
    project.write("gate")
    eventually(lambda: status() == 200)


def test_what_a_job_changes_in_its_process_is_put_back_but_globals_stay(queue, serve):
    worker = serve(
        """
        import resource, tempfile
        jobs = []

        @handler
        def change(ctx):
            jobs.append(1)
            state = [
                os.getcwd(), os.umask(0o777), os.environ.get("TENANT"), os.environ.get("KEPT"),
                time.mktime((2020, 1, 1, 0, 0, 0, 0, 0, 0)),
                signal.alarm(1), str(signal.signal(signal.SIGTERM, print)),
                len(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])),
                resource.getrlimit(resource.RLIMIT_FSIZE), os.fstat(2).st_ino,
                len(os.sched_getaffinity(0)), signal.setitimer(signal.ITIMER_VIRTUAL, 9),
            ]
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
            os.environ |= {"TENANT": ctx.job_id, "TZ": "Asia/Tokyo"}
            del os.environ["KEPT"]
            time.mktime(time.localtime())
            resource.setrlimit(resource.RLIMIT_FSIZE, (10**9, resource.RLIM_INFINITY))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            assert len(jobs) != 2
            return [state, len(jobs)]
        """,
        KEPT="yes",
    )
    first, _, third = run_all(queue, "change", range(3))
    assert third.result == [first.result[0], 3]
    worker.await_event("job_finished", job_id="change-2")


def test_a_module_that_a_job_imports_keeps_the_variables_that_it_sets(queue, project, serve):
    project.write("lazy.py", "import os\nos.environ['MODEL_HOME'] = 'models'")
    serve("use = handler('use')(lambda ctx: __import__('lazy') and os.environ['MODEL_HOME'])")
    assert [each.result for each in run_all(queue, "use", range(2))] == ["models"] * 2


@pytest.mark.parametrize("harm", ["sys.stdout.close()", "setattr(sys, 'stdout', None)"])
def test_the_next_job_can_print(queue, serve, harm):
    serve(f"talk = handler('talk')(lambda ctx: [sys.stdout.write('said'), {harm}] and None)")
    assert [each.error for each in run_all(queue, "talk", range(3))] == [None] * 3


def test_a_process_that_a_job_has_changed_for_good_is_replaced(queue, serve):
    code = """
        @handler
        def drop(ctx):
            import resource
            before = [os.getuid(), resource.getrlimit(resource.RLIMIT_NOFILE)]
            resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
            os.setuid(os.getuid() or 65534)
            return before
    """
    serve(code)
    entries = run_all(queue, "drop", range(3))
    assert [(each.result, each.attempts) for each in entries] == [(entries[0].result, 1)] * 3


@pytest.mark.parametrize(
    "leak",
    [
        "threading.Thread(target=time.sleep, args=[300]).start()",
        "kept.append(open(os.devnull))",
    ],
    ids=["threads", "files"],
)
def test_a_process_is_replaced_before_leaks_fail_its_jobs(queue, serve, leak):
    code = f"""
        import psutil, resource
        kept = []
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        threading.stack_size(2**26)  # so that the address space has room for about 200
        room = psutil.Process().memory_info().vms + 2**34
        resource.setrlimit(resource.RLIMIT_AS, (room, room))

        @handler
        def leak(ctx):
            for _ in range(5):
                {leak}
    """
    serve(code)
    assert {each.error for each in run_all(queue, "leak", range(150))} == {None}


def test_a_stalled_log_holds_up_no_renewal_deadline_or_other_job(queue, redis, project):
    project.write(
        "jobs.py",
        """
        import sys
        from evidence import mark, wait_for
        from outpost import handler

        flood = handler("flood")(lambda ctx: sys.stderr.write("x" * 2**20 + "\\n"))
        quick = handler("quick")(lambda ctx: ctx.log.info("said"))

        @handler
        def neighbour(ctx):
            mark("started")
            wait_for("gate")
        """,
    )
    queue.publish(id="neighbour", handler="neighbour")
    for number in range(2):
        queue.publish(id=f"flood-{number}", handler="flood", timeout=0.3)
    command = [sys.executable, "-m", "outpost", "worker", "jobs", "--concurrency=2", "--lease=2"]
    options = {"cwd": project.folder, "env": os.environ | project.environment}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as worker:
        try:
            assert "JobTimeout" in ended(queue, "flood-1", 15).error
            assert {each.status for each in run_all(queue, "quick", range(5))} == {"success"}

            def expiry():
                return redis.zrange("outpost:leases", 0, 0, withscores=True)[0][1]

            first = expiry()
            eventually(lambda: expiry() > first + 2000, 10)
            project.write("gate")
            assert (ended(queue, "neighbour").attempts, project.marks()) == (1, ["started"])
            worker.send_signal(signal.SIGTERM)
            output = worker.communicate(timeout=30)[1]
        finally:
            worker.kill()
    assert output.count('"event":"said"') == 5
