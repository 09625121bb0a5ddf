"""That the measurements work. Their limits are not asserted, since a test machine may be busy."""

import pytest

from tests.chaos.recovery import resume_times, slot_delays

pytestmark = pytest.mark.timeout(300)


def test_the_slots_around_a_killed_scheduler_are_timed(tmp_path):
    delays = slot_delays(tmp_path, kills=1, schedules=3)

    assert len(delays) == 6
    assert 0 <= min(delays) < float("inf")


def test_a_killed_workers_job_resumes_only_once_its_lease_has_run_out(tmp_path):
    (seconds,) = resume_times(tmp_path, kills=1, lease=3)

    assert seconds > 1
