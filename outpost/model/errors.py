"""Errors that outpost raises on purpose. The CLI prints these without a traceback."""


class OutpostError(Exception):
    """A failure with a cause that the message names."""


class InvalidInput(OutpostError, ValueError):
    """A value was refused before anything was written."""


class NotFound(OutpostError, LookupError):
    """No schedule, job or run has that name."""


class Refused(OutpostError):
    """The request is well formed, but the present state does not allow it."""


class Forbidden(Refused):
    """The request can never be made through this interface."""


class RedisUnavailable(OutpostError):
    """Redis cannot be reached or started, or is set up in a way that would lose jobs."""


class PublishConflict(Refused):
    """The job id is taken by a different request. The first job stays as it is."""


class IncompatibleCheckpoint(OutpostError):
    """The run id belongs to another workflow, version, input or graph."""


class RunFailed(OutpostError):
    """One or more tasks of a workflow failed."""


class RedisOutage(RedisUnavailable):
    """Redis did not answer, or takes no writes for now. The command may or may not have run."""


class RedisFull(RedisUnavailable):
    """Redis has reached `maxmemory` and refused the whole write."""


class UnknownHandler(OutpostError):
    """No worker that took the job had registered its handler."""


class JobTimeout(OutpostError):
    """A job ran past its timeout and was stopped."""


class TaskTimeout(OutpostError):
    """A task ran past its timeout and was stopped."""


class WorkerLost(OutpostError):
    """The process that ran a job died, or stopped renewing its lease."""
