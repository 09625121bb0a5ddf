"""Each contender's application and set-up. They run in processes that `Rig` starts."""

import os


def redis_url() -> str:
    return os.environ["BENCH_REDIS_URL"]
