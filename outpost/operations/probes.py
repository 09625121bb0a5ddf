"""/healthz, /readyz and /metrics, on a port of their own."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple, Protocol

import structlog
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import Metric

from outpost.model import tracebacks
from outpost.model.errors import InvalidInput, RedisUnavailable
from outpost.model.settings import Settings
from outpost.operations.metrics import Loop, Meter, exposition

log = structlog.get_logger()


class Answer(NamedTuple):
    status: int
    body: bytes
    media_type: str = "text/plain; charset=utf-8"


class Vitals(Protocol):
    @property
    def alive(self) -> bool:
        ...

    @property
    def ready(self) -> bool:
        ...


class Probes:
    """`shared` reads gauges from Redis, and is told whether they may hold names.

    `health` is that of a loop with no metrics of its own.
    """

    def __init__(
        self,
        loops: Mapping[Loop, Sequence[Meter]],
        shared: Callable[[bool], Iterable[Metric]] = lambda names: (),
        health: Sequence[Vitals] = (),
    ) -> None:
        self._loops = loops
        self._shared = shared
        self._health = health

    def healthz(self) -> Answer:
        if all(each.alive for each in self._vitals()):
            return Answer(200, b"ok\n")
        return Answer(503, b"the loop has stopped turning, or no process can run a job\n")

    def readyz(self) -> Answer:
        if all(each.ready for each in self._vitals()):
            return Answer(200, b"ok\n")
        return Answer(503, b"Redis is unavailable\n")

    def metrics(self, names: bool = True) -> Answer:
        """Without `names`, nothing that names a schedule or a queue."""
        found: list[Metric] = []
        for loop, meters in self._loops.items():
            found += loop.metrics([meter() for meter in meters])
        try:
            if up := any(each.ready for each in self._vitals()):
                found += [*self._shared(names)]
        except RedisUnavailable:
            up = False
        return Answer(200, exposition(up, found), CONTENT_TYPE_LATEST)

    def _vitals(self) -> list[Vitals]:
        return [*self._health, *(meter() for meters in self._loops.values() for meter in meters)]


def listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=host == "::"
        )
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InvalidInput(
            f'cannot listen on "{host}", port {port}: {cause}. '
            f"Choose another with {flag}host or {flag}port"
        ) from None
    # Connections inherit it. Without it, each body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def probe_socket(settings: Settings) -> socket.socket | None:
    if settings.probe_port is None:
        return None
    return listen(settings.probe_host, settings.probe_port, "--probe-")


@contextmanager
def serving_probes(listener: socket.socket | None, probes: Probes) -> Iterator[None]:
    """Answer from threads, which hold no lock that a forked child could need."""
    if listener is None:
        yield
        return
    server = _Server(listener, probes)
    # Or a job's process would keep the port from the worker that replaces this one.
    os.register_at_fork(after_in_child=listener.close)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    log.info("probes_listening", port=listener.getsockname()[1])
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, probes: Probes) -> None:
        super().__init__(listener.getsockname(), _Request, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.routes: dict[str, Callable[[], Answer]] = {
            "/healthz": probes.healthz,
            "/readyz": probes.readyz,
            "/metrics": probes.metrics,
        }

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A prober that hangs up early is not news."""


class _Request(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        try:
            answer = route() if route else Answer(404, b"ask for /healthz, /readyz or /metrics\n")
        except Exception as error:
            log.exception("probe_failed", error=tracebacks.summary(error))
            answer = Answer(500, b"the probe failed: see the log\n")
        self.send_response_only(answer.status)
        self.send_header("Content-Type", answer.media_type)
        self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass
