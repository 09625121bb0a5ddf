"""A payment provider on loopback, which counts charges where outpost cannot see them."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Charge(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        """Charges at once and answers a little later, so a caller that hangs up has still paid."""
        self.server.charges.append(self.path.strip("/"))
        time.sleep(self.server.latency)
        self.send_response_only(204)
        self.end_headers()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def finish_request(self, *request):
        with suppress(OSError):
            super().finish_request(*request)


@contextmanager
def running_provider(latency=0.1):
    with _Server(("127.0.0.1", 0), _Charge) as server:
        server.charges, server.latency = [], latency
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
