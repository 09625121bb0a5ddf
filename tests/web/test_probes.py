import re
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress

from tests.support.programs import require
from tests.support.waiting import eventually
from tests.web.conftest import ADMIN, APP, READ, client, serve

LOOPBACK = ("--probe-port", 0, "--probe-host", "127.0.0.1")
TICKING = """
from outpost import Every, Schedule, handler
schedules = [Schedule("tick", Every(1), "tick")]

@handler
def tick(ctx):
    pass
"""


def probe(process, path):
    with client(process.await_event("probes_listening")["port"]) as http:
        return http.get(path)


def value(process, series):
    found = re.search(rf"^{re.escape(series)} (.+)$", probe(process, "/metrics").text, re.M)
    return float(found[1]) if found else None


def check_metrics(process):
    text = probe(process, "/metrics").content
    command = [require("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_promtool_accepts_each_commands_metrics(site):
    site.admin.post("/api/v1/default/schedules/echo/run?wait=60")
    eventually(lambda: value(site.worker, 'outpost_jobs_total{outcome="success"}') == 1)
    for process in (site.scheduler, site.worker, site.server):
        assert probe(process, "/readyz").status_code == 200
        check_metrics(process)


def test_the_servers_own_port_names_schedules_only_to_a_token(site):
    with client(site.port) as stranger, client(site.port, READ) as reader:
        public = stranger.get("/metrics").text
        assert "outpost_max_overdue_seconds" in public
        assert "schedule=" not in public and "queue=" not in public
        assert 'schedule="echo"' in reader.get("/metrics").text


def test_killing_every_scheduler_shows_as_overdue(project):
    project.write("app.py", TICKING)
    schedulers = [project.start("scheduler", "app") for _ in range(2)]
    server, port = serve(project, *LOOPBACK)
    overdue = 'outpost_schedule_overdue_seconds{schedule="tick"}'
    eventually(lambda: value(server, overdue) == 0)
    for each in schedulers:
        each.kill()
    eventually(lambda: value(server, overdue), 60)
    assert value(server, "outpost_max_overdue_seconds") >= 10
    with client(port, READ) as http:
        eventually(lambda: "No scheduler is running</b>" in http.get("/").text, 60)
        assert 'badge overdue">overdue' in http.get("/").text


def test_a_silent_redis_ends_readiness_but_not_liveness(project, redis_server):
    project.write("app.py", APP)
    loops = [project.start(command, "app", *LOOPBACK) for command in ("scheduler", "worker")]
    server, port = serve(project, *LOOPBACK)

    def readiness():
        return {probe(each, "/readyz").status_code for each in (*loops, server)}

    eventually(lambda: readiness() == {200})
    redis_server.process.send_signal(signal.SIGSTOP)
    try:
        with client(port, ADMIN) as http:
            answer = http.get("/api/v1/queues")
            assert (answer.status_code, answer.json()["error"]) == (503, "unavailable")
            assert http.get("/").status_code == 503
        eventually(lambda: readiness() == {503})
        for each in (*loops, server):
            assert probe(each, "/healthz").status_code == 200
            assert value(each, "outpost_redis_up") == 0
    finally:
        redis_server.process.send_signal(signal.SIGCONT)
    eventually(lambda: readiness() == {200})
    assert server.stop() == 0


def test_serve_will_not_start_without_a_sound_token(project):
    for environment in ({}, {"OUTPOST_ADMIN_TOKEN": "hush"}):
        done = project.run("serve", "--port", 0, **environment)
        assert done.returncode == 1
        assert "OUTPOST_ADMIN_TOKEN" in done.stderr and "hush" not in done.stderr


def test_dev_prints_a_link_that_signs_in_though_its_port_is_taken(project):
    project.write("app.py", TICKING)
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", 8000)))
        dev = project.start("dev", "app", *LOOPBACK)
        port = dev.await_event("serve_started")["port"]
    link = re.search(r"http://\S+/sign-in\S+", dev.output)[0]
    with client(port) as http:
        assert "Schedulers" in http.get(link, follow_redirects=True).text
    assert link.partition("=")[2] not in str(dev.events())
    eventually(lambda: value(dev, 'outpost_slots_total{outcome="published"}'))
    eventually(lambda: value(dev, 'outpost_jobs_total{outcome="success"}'))
    check_metrics(dev)
    assert dev.stop() == 0
