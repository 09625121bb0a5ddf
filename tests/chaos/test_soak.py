import pytest

from tests.chaos.soak import RETENTION, soak, still_growing

pytestmark = pytest.mark.timeout(400)


def test_keys_and_memory_level_off(tmp_path):
    # The history of one-off failures grows until it holds a thousand.
    samples = [*soak(tmp_path, jobs=6000, rounds=3, schedules=10, warm_up=10_000)]

    assert samples[-1].jobs >= 16_000
    assert samples[-1].failed >= 1600
    assert still_growing(samples) == [], samples


def test_the_soak_notices_failed_jobs_that_stay(tmp_path):
    retention = RETENTION | {"keep_failed": 3600}
    samples = [*soak(tmp_path, jobs=1500, rounds=3, schedules=1, retention=retention)]

    assert "Redis keys" in still_growing(samples)
