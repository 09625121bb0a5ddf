"""`outpost dev`"""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
import structlog
from structlog.contextvars import bind_contextvars

from outpost.cli import options, startup
from outpost.cli.scheduler import replica
from outpost.store.definitions import refuse_stored_names
from outpost.worker import warden
from outpost.worker.worker import Worker

Service = Callable[[threading.Event], None]

log = structlog.get_logger()


@click.command()
@options.modules
@click.option("--replicas", type=click.IntRange(1, 16), default=2, help="Schedulers to run (2).")
@options.publishing
@options.working
@options.on_error
@options.redis
@options.logs
def dev(replicas: int, **flags: Any) -> None:
    """Run scheduler replicas and a worker for MODULES, until Ctrl+C.

    Without a Redis URL it uses the embedded Redis, and stops it on the way out.
    """
    startup.interrupt_on_sigterm()
    settings, loaded = startup.prepare(flags)
    startup.require_handlers(settings, loaded)
    hook = startup.error_hook(settings)
    if "queues" not in settings.model_fields_set:
        used = [each.queue for each in loaded.schedules if isinstance(each.handler, str)]
        settings = settings.model_copy(
            update={"queues": [*dict.fromkeys([*settings.queues, *used])]}
        )

    with startup.connected(settings) as store:
        refuse_stored_names(store, [each.name for each in loaded.schedules])

        def scheduler(number: int) -> Service:
            def serve(stop: threading.Event) -> None:
                store.disown()
                bind_contextvars(scheduler=number)
                publisher = replica(store, loaded, hook)
                publisher.dispatcher.log_duplicate = log.info
                publisher.run(stop)

            return serve

        with _beside([scheduler(number + 1) for number in range(replicas)]):
            Worker(store, loaded.registry, hook).work()


@contextmanager
def _beside(services: Sequence[Service]) -> Iterator[None]:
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
            pid, lifeline = warden.start(body(service), started.values())
            started[pid] = lifeline
        yield
    finally:
        os.write(tell, b"stop")
        for pid, lifeline in started.items():
            with lifeline:
                select.select([lifeline], [], [], 5)
            os.waitpid(pid, 0)
