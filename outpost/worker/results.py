"""From what a handler returned to the report on its job."""

import base64
import reprlib
import zlib
from typing import NamedTuple

from outpost.model import tracebacks
from outpost.model.errors import RunFailed
from outpost.model.outcome import Outcome
from outpost.model.values import KIB, MAX_RESULT, dumps, encode
from outpost.store.leases import SUCCESS, Claim, Report

MAX_ENTRY_RESULT = 4 * KIB


class Ending(NamedTuple):
    report: Report
    error: BaseException | None = None


_SUCCEEDED = Ending(SUCCESS)


def returned(claim: Claim, value: object) -> Ending:
    if value is None:
        return _SUCCEEDED
    outcome = value if isinstance(value, Outcome) else Outcome(result=value)
    reason = tracebacks.clean(str(outcome.reason or ""), tracebacks.MAX_ERROR)
    result, for_rq = "", b""
    if outcome.result is not None:
        try:
            result = encode(outcome.result, "result", MAX_RESULT)
            for_rq = base64.b64encode(result.encode())
        except Exception:
            # The work is done, so a result that cannot be kept does not fail it.
            result = _abridged(_outline(outcome.result))
        if len(result) > MAX_ENTRY_RESULT:
            result = _abridged(result)
    if outcome.status != "failed":
        return Ending(Report(outcome.status, reason, result, for_rq=for_rq))
    cause = reason or "the handler reported a failure"
    report = Report("failed", reason, result, cause, "", traceback_for_rq(cause))
    return Ending(report, RunFailed(cause))


def _outline(value: object) -> str:
    try:
        return reprlib.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _abridged(text: str) -> str:
    return dumps({"abridged": tracebacks.clean(text, KIB)})


def traceback_for_rq(text: str) -> bytes:
    return base64.b64encode(zlib.compress(text.encode()))
