"""Mail. Apprise reads the URL and builds each message, and one SMTP session carries them all.

Apprise's own session would not check the server's certificate, and lasts for one message.
"""

import smtplib
import ssl
from contextlib import suppress
from typing import Any

from outpost.operations.services import Undelivered, notify, open_service

# Apprise's patterns cut some valid addresses short, so the real one is put in after parsing.
_STAND_IN = "recipient@outpost.invalid"


class Mailer:
    def __init__(self, url: str) -> None:
        self._url = url.replace("{address}", _STAND_IN)
        self._plugin: Any = open_service(self._url)
        self._targets = self._plugin.targets
        self._session: smtplib.SMTP | None = None

    def send(self, message_id: str, address: str, subject: str, body: str) -> None:
        plugin = self._plugin
        built: list[Any] = []

        def collect(mails: list[Any]) -> bool:
            built.extend(mails)
            return True

        plugin.submit = collect
        plugin.headers["X-Outpost-Id"] = message_id
        plugin.targets = [(name, address if to == _STAND_IN else to) for name, to in self._targets]
        notify(plugin, self._url, subject, body)
        for mail in built:
            self._submit(mail)

    def _submit(self, mail: Any) -> None:
        reused = self._session is not None
        try:
            session = self._session or self._connect()
            session.sendmail(self._plugin.from_addr[1], mail.to_addrs, mail.body)
        except (OSError, UnicodeError) as error:
            if isinstance(error, smtplib.SMTPRecipientsRefused) and session.sock:
                code, reply = next(iter(error.recipients.values()))
                raise Undelivered(f"{code} {reply.decode(errors='replace')}") from None
            self.close()
            if not reused:
                raise Undelivered(f"{type(error).__name__}: {error}") from None
            # Servers end a session that has been idle, or has sent its share.
            self._submit(mail)

    def _connect(self) -> smtplib.SMTP:
        plugin = self._plugin
        context = ssl.create_default_context()
        if not plugin.verify_certificate:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        server, timeout = (plugin.smtp_host, plugin.port), plugin.socket_connect_timeout
        if plugin.secure_mode == "ssl":
            self._session = smtplib.SMTP_SSL(*server, timeout=timeout, context=context)
        else:
            self._session = smtplib.SMTP(*server, timeout=timeout)
        if plugin.secure_mode == "starttls":
            self._session.starttls(context=context)
        if plugin.user and plugin.password:
            self._session.login(plugin.user, plugin.password)
        return self._session

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            with suppress(OSError):
                session.quit()
            session.close()
