"""A distributed scheduler on Redis and RQ: one job per slot, no leader, checkpointed workflows."""

# Names load on first use, so that a command imports only what it needs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from outpost.client import Queue, connect, run_schedules
    from outpost.model.entry import Entry
    from outpost.model.errors import (
        IncompatibleCheckpoint,
        InvalidInput,
        JobTimeout,
        NotFound,
        OutpostError,
        PublishConflict,
        RedisUnavailable,
        Refused,
        RunFailed,
        TaskTimeout,
        UnknownHandler,
        WorkerLost,
    )
    from outpost.model.failure import Failure
    from outpost.model.outcome import Outcome
    from outpost.model.retry import Retry
    from outpost.model.rq_call import RqCall
    from outpost.model.schedule import Schedule
    from outpost.triggers import Cron, Every, Once, Trigger, TriggerError, parse_trigger
    from outpost.worker.registry import around_job, handler
    from outpost.workflows.context import Context
    from outpost.workflows.workflow import Workflow

__version__ = "0.1.0"

__all__ = [
    "Context",
    "Cron",
    "Entry",
    "Every",
    "Failure",
    "IncompatibleCheckpoint",
    "InvalidInput",
    "JobTimeout",
    "NotFound",
    "Once",
    "Outcome",
    "OutpostError",
    "PublishConflict",
    "Queue",
    "RedisUnavailable",
    "Refused",
    "Retry",
    "RqCall",
    "RunFailed",
    "Schedule",
    "TaskTimeout",
    "Trigger",
    "TriggerError",
    "UnknownHandler",
    "WorkerLost",
    "Workflow",
    "around_job",
    "connect",
    "handler",
    "parse_trigger",
    "run_schedules",
]

_MODULES = {
    "client": "Queue connect run_schedules",
    "model.entry": "Entry",
    "model.failure": "Failure",
    "model.outcome": "Outcome",
    "model.retry": "Retry",
    "model.rq_call": "RqCall",
    "model.schedule": "Schedule",
    "triggers": "Cron Every Once Trigger TriggerError parse_trigger",
    "worker.registry": "around_job handler",
    "workflows.context": "Context",
    "workflows.workflow": "Workflow",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'outpost' has no attribute {name!r}")
        from importlib import import_module

        homes = (module for module, names in _MODULES.items() if name in names.split())
        globals()[name] = getattr(import_module(f"outpost.{next(homes, 'model.errors')}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
