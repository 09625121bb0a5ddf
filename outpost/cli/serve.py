"""`outpost serve`"""

from contextlib import closing
from typing import Any

import click

from outpost.cli import listening, options, signals, startup
from outpost.operations.probes import listen, probe_socket
from outpost.store.store import Store, refuse_embedded_in_kubernetes
from outpost.web.server import run_server
from outpost.web.site import Site
from outpost.web.tokens import Tokens


@click.command()
@options.modules
@listening.dashboard
@listening.probes
@options.redis
@options.logs
def serve(host: str, port: int | None, **flags: Any) -> None:
    """Serve the dashboard and the HTTP API.

    It needs OUTPOST_ADMIN_TOKEN, and takes OUTPOST_READ_TOKEN too. MODULES are needed only to
    start jobs of a schedule whose run id, input or handler is Python code.
    """
    signals.interrupt_on_sigterm()
    settings, loaded = startup.prepare(flags)
    tokens = Tokens(settings)
    refuse_embedded_in_kubernetes(settings)
    listener = listen(host, listening.DEFAULT_PORT if port is None else port, "--")
    probe_listener = probe_socket(settings)
    # It starts without Redis too, so that it can say what is wrong.
    with closing(Store(settings)) as store:
        site = Site(store, tokens, loaded.schedules, signals.stop_on_signals())
        run_server(site, listener, probe_listener)
