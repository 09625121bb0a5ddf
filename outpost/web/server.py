"""Runs the application under uvicorn."""

import logging
import socket
import threading
from contextlib import suppress

import structlog
import uvicorn

from outpost.model.errors import RedisUnavailable
from outpost.operations.probes import serving_probes
from outpost.web.application import application
from outpost.web.site import Site

_LAST_REQUESTS = 3

log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, site: Site) -> None:
        config = uvicorn.Config(
            application(site),
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,  # a sign-in link is a secret
            server_header=False,
            lifespan="off",
            ws="none",
            # Longer than a load balancer's usual minute, or it reuses connections as they close.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_LAST_REQUESTS,
        )
        super().__init__(config)
        self._site = site

    def install_signal_handlers(self) -> None:
        """The command has its own, which set `site.stop`."""

    async def on_tick(self, counter: int) -> bool:
        self._site.pulse.loop.progress()
        return await super().on_tick(counter) or self._site.stop.is_set()


def run_server(site: Site, listener: socket.socket, probe_listener: socket.socket | None) -> None:
    """Until `site.stop` is set."""
    server = _Server(site)
    site.pulse.start()
    threading.Thread(target=_warm, args=(site,), daemon=True).start()
    host, port = listener.getsockname()[:2]
    try:
        with serving_probes(probe_listener, site.probes):
            log.info("serve_started", host=host, port=port, redis=site.store.location)
            server.run([listener])
    finally:
        site.pulse.stop()
    log.info("serve_stopped")


def _warm(site: Site) -> None:
    """Read every definition now, so that the first visitor does not wait for it."""
    with suppress(RedisUnavailable):
        reading = site.overview.read()
        site.timeline.load(reading, reading.tally())
        reading.page(search="outpost", limit=1)  # the first search words every rule
