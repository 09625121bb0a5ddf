"""`outpost worker`"""

from functools import partial
from typing import Any

import click

import outpost.client  # noqa: F401 - before the fork, so that no process has to import it again
from outpost.cli import listening, options, signals, startup
from outpost.operations.metrics import WORKER, worker_meter
from outpost.operations.probes import Probes, probe_socket, serving_probes
from outpost.store.store import refuse_embedded_in_kubernetes
from outpost.worker.processes.pool import Pool
from outpost.worker.worker import Worker


@click.command()
@options.modules
@options.working
@click.option("--burst", is_flag=True, help="Exit when the queues are empty.")
@options.on_error
@listening.probes
@options.redis
@options.logs
def worker(burst: bool, **flags: Any) -> None:
    """Run jobs with the handlers and workflows in MODULES."""
    signals.interrupt_on_sigterm()
    settings = startup.configure(flags)
    with Pool(settings, partial(startup.worker_code, settings)) as pool:
        refuse_embedded_in_kubernetes(settings)
        with startup.connected(settings) as store:
            working = Worker(store, pool)
            with serving_probes(probe_socket(settings), Probes({WORKER: [worker_meter(working)]})):
                working.work(burst)
