"""Scripts and Codex prompts on one machine, run by a tick from cron or launchd."""

from outpost.local.job import LocalJob
from outpost.local.jobs import LocalJobs
from outpost.local.results import JobStatus, RunResult, TickResult

__all__ = ["JobStatus", "LocalJob", "LocalJobs", "RunResult", "TickResult"]
