"""dramatiq: its default middleware, less the Prometheus exporter. The worker sets the prefetch."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Prometheus, default_middleware

from benchmarks.apps import redis_url
from benchmarks.apps.stamps import stamp

_middleware = [each() for each in default_middleware if each is not Prometheus]
broker = RedisBroker(url=redis_url(), middleware=_middleware)  # type: ignore[no-untyped-call]
dramatiq.set_broker(broker)
noop = dramatiq.actor(stamp)


def fill(count: int) -> None:
    for number in range(count):
        noop.send(number)
