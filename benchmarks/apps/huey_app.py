"""huey: blocking reads, and no result store."""

import logging

from huey import RedisHuey, crontab  # type: ignore[import]
from huey.consumer import Scheduler  # type: ignore[import]
from huey.consumer_options import ConsumerConfig  # type: ignore[import]

from benchmarks.apps import redis_url
from benchmarks.apps.stamps import stamp
from benchmarks.apps.timing import at_the_slot
from benchmarks.apps.workload import name_of

huey = RedisHuey("bench", url=redis_url(), results=False, blocking=True)
noop = huey.task()(stamp)


def fill(count: int) -> None:
    for number in range(count):
        noop(number)


def publish(count: int) -> None:
    for number in range(count):
        huey.periodic_task(crontab(minute="*"), name=name_of(number))(lambda: None)
    ConsumerConfig().setup_logger(logging.getLogger("huey"))
    scheduler = Scheduler(huey, interval=1, periodic=True)
    # outpost's timed slot is not its first either.
    scheduler.enqueue_periodic_tasks(None)
    at_the_slot(lambda: scheduler.enqueue_periodic_tasks(None))
