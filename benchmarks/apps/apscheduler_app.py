"""APScheduler with its Redis store. It has no queue, so its job is one push onto a list.

The misfire limit is off: the default drops most of a burst.
"""

import logging
from datetime import UTC, datetime

from apscheduler.jobstores.redis import RedisJobStore  # type: ignore[import]
from apscheduler.schedulers.background import BackgroundScheduler  # type: ignore[import]
from redis import Redis

from benchmarks.apps import redis_url
from benchmarks.apps.timing import at_the_slot
from benchmarks.apps.workload import daily, name_of

redis = Redis.from_url(redis_url())


def push(number: int) -> None:
    redis.rpush("apscheduler-queue", number)


def publish(count: int) -> None:
    logging.basicConfig(level=logging.INFO)
    scheduler = BackgroundScheduler(
        jobstores={"default": RedisJobStore(connection_pool=redis.connection_pool)},
        job_defaults={"misfire_grace_time": None},
        timezone="UTC",
    )
    scheduler.start(paused=True)
    for number in range(count):
        minute, hour = daily(number)
        when = {"minute": minute, "hour": hour, "next_run_time": datetime.now(UTC)}
        scheduler.add_job(push, "cron", [number], id=name_of(number), **when)
    at_the_slot(scheduler.resume)
