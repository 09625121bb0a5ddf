"""RQ and rq-scheduler. Results are not kept."""

import time

from redis import Redis
from rq import Queue

from benchmarks.apps import redis_url
from benchmarks.apps.timing import at_the_slot, seconds
from benchmarks.apps.workload import daily, name_of

_NOOP = "benchmarks.apps.stamps.stamp"

redis = Redis.from_url(redis_url())
queue = Queue(connection=redis)


def enqueue(count: int) -> float:
    queue.get_redis_server_version()
    return seconds(lambda: [queue.enqueue(_NOOP, n, job_id=f"job-{n}") for n in range(count)])


def enqueue_many(count: int) -> float:
    queue.get_redis_server_version()
    return seconds(
        lambda: queue.enqueue_many(
            [Queue.prepare_data(_NOOP, (n,), job_id=f"job-{n}", result_ttl=0) for n in range(count)]
        )
    )


fill = enqueue_many


def store(count: int) -> float:
    from rq_scheduler import Scheduler  # type: ignore[import]

    scheduler = Scheduler(queue=queue, connection=redis)
    return seconds(
        lambda: [
            scheduler.cron("{} {} * * *".format(*daily(n)), _NOOP, args=[n], id=name_of(n))
            for n in range(count)
        ]
    )


def publish(count: int) -> None:
    from rq_scheduler import Scheduler
    from rq_scheduler.utils import setup_loghandlers  # type: ignore[import]

    store(count)
    scheduler = Scheduler(queue=queue, connection=redis)
    redis.zadd(scheduler.scheduled_jobs_key, {name_of(n): time.time() - 1 for n in range(count)})
    setup_loghandlers("INFO")
    at_the_slot(scheduler.enqueue_jobs)
