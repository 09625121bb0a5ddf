import time


def eventually(condition, timeout=30, message=None):
    """Poll until the condition returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(message or f"still false after {timeout} s: {condition}")
        time.sleep(0.02)
    return value


def ended(queue, job_id, timeout=30):
    """Wait for a job to end, and return its entry."""
    return eventually(
        lambda: (entry := queue.job(job_id)) and entry.ended and entry,
        timeout,
        f"job {job_id} did not end",
    )
