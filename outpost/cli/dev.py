"""`outpost dev`"""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click
import structlog
from pydantic import SecretStr
from structlog.contextvars import bind_contextvars

from outpost.cli import listening, options, signals, startup
from outpost.cli.scheduler import replica
from outpost.model.errors import InvalidInput
from outpost.model.settings import Settings
from outpost.operations.alerts import delivering_alerts
from outpost.operations.metrics import SCHEDULER, WORKER, Mirror, scheduler_meter, worker_meter
from outpost.operations.probes import listen, probe_socket
from outpost.store.definitions import refuse_stored_names
from outpost.web.tokens import Tokens, new_token
from outpost.worker.processes import warden
from outpost.worker.processes.pool import Pool
from outpost.worker.worker import Worker

Service = Callable[[threading.Event], None]

log = structlog.get_logger()


@click.command()
@options.modules
@click.option("--replicas", type=click.IntRange(1, 16), default=2, help="Schedulers to run (2).")
@options.publishing
@options.working
@options.on_error
@listening.dashboard
@listening.probes
@options.redis
@options.logs
def dev(replicas: int, host: str, port: int | None, **flags: Any) -> None:
    """Run scheduler replicas, a worker and the dashboard for MODULES, until Ctrl+C.

    Without a Redis URL it uses the embedded Redis, and stops it on the way out.
    """
    signals.interrupt_on_sigterm()
    settings = startup.configure(flags)
    with Pool(settings, partial(startup.worker_code, settings)) as pool:
        if "queues" not in settings.model_fields_set:
            queues = [*settings.queues, *filter(None, pool.declared.schedules.values())]
            settings = settings.model_copy(update={"queues": [*dict.fromkeys(queues)]})
        _serve(settings, pool, replicas, host, port)


def _serve(settings: Settings, pool: Pool, replicas: int, host: str, port: int | None) -> None:
    """Each process imports the modules for itself, as it would in production."""
    made = None if settings.admin_token else new_token()
    if made:
        settings = settings.model_copy(update={"admin_token": SecretStr(made)})
    tokens = Tokens(settings)
    listener, probe_listener = _dashboard_socket(host, port), probe_socket(settings)

    with startup.connected(settings) as store:
        refuse_stored_names(store, [*pool.declared.schedules])
        worker_mirror, mirrors = Mirror(WORKER), [Mirror(SCHEDULER) for _ in range(replicas)]

        def scheduler(number: int) -> Service:
            def serve(stop: threading.Event) -> None:
                store.disown()
                bind_contextvars(scheduler=number + 1)
                loaded = startup.load(settings)
                publisher = replica(store, loaded, startup.error_hook(settings))
                publisher.dispatcher.log_duplicate = log.info
                mirrors[number].follow(scheduler_meter(publisher))
                with delivering_alerts(store):
                    publisher.run(stop)

            return serve

        def dashboard(stop: threading.Event) -> None:
            from outpost.web.server import run_server
            from outpost.web.site import Site

            store.disown()
            loops = {SCHEDULER: mirrors, WORKER: [worker_mirror]}
            site = Site(store, tokens, pool.load().schedules, stop, loops)
            run_server(site, listener, probe_listener)

        _announce(listener, tokens, made)
        with _beside([*map(scheduler, range(replicas)), dashboard], pool.sockets()):
            for each in filter(None, (listener, probe_listener)):
                each.close()
            worker = Worker(store, pool)
            worker_mirror.follow(worker_meter(worker))
            worker.work()


def _dashboard_socket(host: str, port: int | None) -> socket.socket:
    """Unless a port was asked for, any will do."""
    if port is None:
        for candidate in range(listening.DEFAULT_PORT, listening.DEFAULT_PORT + 10):
            with suppress(InvalidInput):
                return listen(host, candidate, "--")
    return listen(host, port or 0, "--")


def _announce(listener: socket.socket, tokens: Tokens, made: str | None) -> None:
    """Printed and not logged, since both lines grant access. A token that was set stays unsaid."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    link = f"http://{host}:{port}/sign-in?pass={tokens.issue('admin', 'link')}"
    lines = [f"Dashboard  {click.style(link, bold=True)}", *[f"API token  {made}"] * bool(made)]
    click.echo("".join(f"\n  {line}" for line in lines) + "\n")


@contextmanager
def _beside(services: Sequence[Service], inherited: Sequence[socket.socket]) -> Iterator[None]:
    """Run each service in a process of its own, which ends with this one however that ends."""
    listen, tell = os.pipe()

    def body(service: Service) -> Callable[[], int]:
        def run() -> int:
            stop = threading.Event()

            def await_word() -> None:
                select.select([listen], [], [])
                stop.set()

            threading.Thread(target=await_word, daemon=True).start()
            service(stop)
            return 0

        return run

    started: dict[int, socket.socket] = {}
    try:
        for service in services:
            pid, lifeline = warden.start(body(service), [*inherited, *started.values()])
            started[pid] = lifeline
        yield
    finally:
        os.write(tell, b"stop")
        for pid, lifeline in started.items():
            with lifeline:
                select.select([lifeline], [], [], 5)
            os.waitpid(pid, 0)
