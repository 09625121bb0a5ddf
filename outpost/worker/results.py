"""From what a handler returned to the report on its job."""

from typing import NamedTuple

import structlog

from outpost.model import tracebacks
from outpost.model.errors import InvalidInput, RunFailed
from outpost.model.outcome import Outcome
from outpost.model.values import encode_result
from outpost.store import results
from outpost.store.leases import SUCCESS, Claim, Report

log = structlog.get_logger()


class Ending(NamedTuple):
    report: Report
    error: BaseException | None = None


_SUCCEEDED = Ending(SUCCESS)


def returned(claim: Claim, value: object) -> Ending:
    if value is None:
        return _SUCCEEDED
    if isinstance(value, Outcome):
        status, result = value.status, value.result
        given = tracebacks.clean(str(value.reason or ""), tracebacks.MAX_ERROR)
    else:
        status, result, given = "success", value, ""
    reason, text, line = given, "", ""
    if result is not None:
        try:
            text = encode_result(result, "it")
            line = results.for_line(text)
        except InvalidInput as error:
            # The work is done, so a result that cannot be kept does not fail it.
            why = tracebacks.clean(str(error), tracebacks.MAX_ERROR)
            reason, line = results.not_kept(given, why), results.NOT_KEPT
            log.warning("result_not_kept", error=results.not_kept("", why), **claim.labels())
    if status != "failed":
        return Ending(Report(status, reason, line, for_rq=results.success_for_stream(text)))
    cause = given or "the handler reported a failure"
    report = Report("failed", reason, line, cause, "", results.failure_for_stream(cause, text))
    return Ending(report, RunFailed(cause))


def traceback_for_rq(text: str) -> bytes:
    return results.failure_for_stream(text)
