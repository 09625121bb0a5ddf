"""Delivers the alerts and pings that the scripts queue, at least once each.

All of it happens in threads of its own, so no service can hold up a publication.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

import structlog

from outpost.model.errors import RedisUnavailable
from outpost.model.values import digest
from outpost.operations import services
from outpost.operations.alert_text import compose
from outpost.operations.mail import Mailer
from outpost.operations.services import Undelivered
from outpost.store import attempts, outbox, survey
from outpost.store.outbox import Message
from outpost.store.store import Store

SEND_TIMEOUT = 30.0
FIRST_WAIT = 2.0
LONGEST_WAIT = 600.0
GIVE_UP_ALERT = 86_400.0
# A late ping would vouch for a schedule that may have stopped since.
GIVE_UP_PING = 600.0
_SENDERS = 8
_POLL = 0.5
_HIDE_FOR = SEND_TIMEOUT + 15
_PARTING = 3.0

log = structlog.get_logger()


@contextmanager
def delivering_alerts(store: Store) -> Iterator[None]:
    """Deliver for as long as the block lasts. What is left then waits for another scheduler."""
    stop = threading.Event()
    courier = _start(partial(_drain, store, stop))
    try:
        yield
    finally:
        stop.set()
        courier.join(_PARTING)


def deliver(store: Store, message: Message) -> None:
    """One attempt at each URL that lacks the message. Then it is confirmed, or put off."""
    past = attempts.read(store, message)
    send = _sender(store, message)
    reached, errors = [], []
    for url in past.unreached:
        outbox.postpone(store, message._replace(now=store.time()), _HIDE_FOR)
        if error := _within_timeout(partial(send, url)):
            errors.append(f"URL {message.urls.index(url) + 1}: {error}")
        else:
            reached.append(url)
    fields = {"schedule": message.schedule, "kind": message.kind}
    patience = GIVE_UP_PING if message.kind == "ping" else GIVE_UP_ALERT
    if errors and message.now - past.first_at < patience * 1000:
        wait = min(FIRST_WAIT * 2 ** min(past.failures, 20), LONGEST_WAIT, patience / 10)
        outbox.postpone(store, message._replace(now=store.time()), wait)
        attempts.note_failure(store, message, reached, 2 * patience)
        log.warning("alert_failed", error="; ".join(errors), retry_in=wait, **fields)
        return
    outbox.confirm(store, message)
    if past.failures:
        attempts.forget(store, message)
    if errors:
        log.error("alert_abandoned", error="; ".join(errors), attempts=past.failures + 1, **fields)
    elif reached:
        (log.debug if message.kind == "ping" else log.info)("alert_delivered", **fields)


def _drain(store: Store, stop: threading.Event) -> None:
    free = threading.Semaphore(_SENDERS)

    def carry(message: Message) -> None:
        try:
            # The message comes back by itself, and the publisher reports the outage.
            with suppress(RedisUnavailable):
                deliver(store, message)
        finally:
            free.release()

    while not stop.is_set():
        if not free.acquire(timeout=_POLL):
            continue
        message = None
        try:
            message = outbox.take(store, _HIDE_FOR)
        except RedisUnavailable:
            pass
        except (ValueError, TypeError) as error:
            log.error("alert_unreadable", error=type(error).__name__)
        if message:
            _start(partial(carry, message))
        else:
            free.release()
            stop.wait(_POLL)
    for _ in range(_SENDERS):
        free.acquire()


def _sender(store: Store, message: Message) -> Callable[[str], None]:
    if message.entry is None:
        return services.ping
    troubled = bool(survey.flags(store, message.schedule).trouble)
    subject, body, kind = compose(message.kind, message.entry, troubled)

    def send(url: str) -> None:
        if not services.is_mail(url):
            services.notify(
                services.open_service(url), url, subject, services.defuse(body, url), kind
            )
            return
        with closing(Mailer(url)) as mailer:
            try:
                mailer.send(digest(message.member.hex()), "", subject, body)
            except Undelivered as error:
                raise Undelivered(services.without_secrets(str(error), url)) from None

    return send


def _within_timeout(send: Callable[[], None]) -> str:
    """The cause of its failure, or "". Socket timeouts do not stop a service that trickles."""
    outcome: queue.SimpleQueue[str] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            send()
            outcome.put("")
        except Exception as error:
            # The text of any other error might quote the URL.
            outcome.put(str(error) if isinstance(error, Undelivered) else type(error).__name__)

    _start(attempt)
    try:
        return outcome.get(timeout=SEND_TIMEOUT)
    except queue.Empty:
        return f"no answer within {SEND_TIMEOUT:g} s"


def _start(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="courier", daemon=True)
    thread.start()
    return thread
