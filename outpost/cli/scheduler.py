"""`outpost scheduler`"""

from functools import partial
from typing import Any

import click
import structlog

from outpost.app import App
from outpost.cli import listening, options, signals, startup
from outpost.model import tracebacks
from outpost.model.errors import InvalidInput
from outpost.model.failure import ErrorHook, Failure
from outpost.model.instants import iso, to_ms
from outpost.operations.alerts import delivering_alerts
from outpost.operations.gauges import fleet_gauges
from outpost.operations.metrics import SCHEDULER, scheduler_meter
from outpost.operations.probes import Probes, probe_socket, serving_probes
from outpost.scheduler.publisher import Publisher
from outpost.store.store import Store, refuse_embedded_in_kubernetes

log = structlog.get_logger()


@click.command()
@options.modules
@options.publishing
@options.on_error
@listening.probes
@options.redis
@options.logs
def scheduler(**flags: Any) -> None:
    """Publish one job for each slot of the schedules in MODULES, and of all stored schedules.

    Run any number of replicas: there is no leader.
    """
    signals.interrupt_on_sigterm()
    settings, loaded = startup.prepare(flags)
    if flags["modules"] and not loaded.schedules:
        raise InvalidInput(f"no list named `schedules` is in {', '.join(settings.modules)}")
    hook = startup.error_hook(settings)
    refuse_embedded_in_kubernetes(settings)
    with startup.connected(settings) as store:
        publisher = replica(store, loaded, hook)
        probes = Probes({SCHEDULER: [scheduler_meter(publisher)]}, partial(fleet_gauges, store))
        with serving_probes(probe_socket(settings), probes), delivering_alerts(store):
            publisher.run(signals.stop_on_signals())


def replica(store: Store, loaded: App, hook: ErrorHook | None) -> Publisher:
    def on_error(error: BaseException, failure: Failure) -> None:
        fields = {"schedule": failure.schedule, "slot": iso(to_ms(failure.slot))}
        if trace := tracebacks.details(error):
            fields["exception"] = trace
        log.error("publication_failed", error=tracebacks.summary(error), **fields)
        if hook:
            hook(error, failure)

    window = store.settings.max_late_ms
    return Publisher(store, loaded.schedules, max_late_ms=window, on_error=on_error)
