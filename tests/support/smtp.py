"""A real SMTP server on loopback. Import the `smtp` fixture into a conftest.py to use it."""

import email
import email.policy
import socket

import pytest
from aiosmtpd.controller import Controller


class MailServer:
    """Keeps what it receives in `messages`. It can stop, and start again on the same port."""

    def __init__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.messages = []
        self.refused = set()
        self._controller = None

    def url(self, to="{address}"):
        """The Apprise URL that sends mail here."""
        return f"mailto://127.0.0.1:{self.port}?from=outpost@example.com&to={to}"

    def start(self, **options):
        """`options` are aiosmtpd's, such as `tls_context` and `authenticator`."""
        self._controller = Controller(self, "127.0.0.1", self.port, ready_timeout=30, **options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    async def handle_DATA(self, server, session, envelope):
        if self.refused.intersection(envelope.rcpt_tos):
            return "550 No such mailbox"
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = list(envelope.rcpt_tos)
        self.messages.append(message)
        return "250 OK"


@pytest.fixture
def smtp():
    server = MailServer()
    server.start()
    yield server
    server.stop()
