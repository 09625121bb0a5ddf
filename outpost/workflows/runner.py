"""Runs what is left of a workflow, as far as one delivery can."""

import contextvars
import heapq
import json
import queue
import threading
import time
from typing import NamedTuple

import structlog
from structlog.contextvars import bind_contextvars

from outpost.model import tracebacks
from outpost.model.errors import InvalidInput, RunFailed, TaskTimeout
from outpost.model.extent import exempt_from_depth
from outpost.model.outcome import Outcome
from outpost.model.values import encode_result
from outpost.store.runs import SavedTask
from outpost.workflows.attempts import django_connections, pools, threads
from outpost.workflows.attempts.steps import Unsavable
from outpost.workflows.calling import SKIPPED, run_attempt
from outpost.workflows.checkpoint import Checkpoint
from outpost.workflows.deadlines import LOOK_EVERY, Deadlines
from outpost.workflows.delivery import Delivery, Interrupted, LeaseLost, Postponed
from outpost.workflows.task_context import TaskContext
from outpost.workflows.workflow import Task, Workflow

# A job's note starts with this, and ends with the key, when a task's deadline killed its process.
TIMED_OUT = "timed out: "
_TIME_TO_STOP = 3.0

log = structlog.get_logger()


class _Ended(NamedTuple):
    """With neither a result nor an error, the task's condition was false."""

    task: Task
    result: str | None = None
    error: BaseException | None = None


def run_workflow(workflow: Workflow, delivery: Delivery) -> Outcome:
    """Raises `RunFailed`, or `Postponed` or `Interrupted` if another delivery must continue."""
    saved = Checkpoint(workflow, delivery)
    if not saved.finished:
        runner = _Runner(workflow, delivery, saved)
        try:
            runner.run()
        except KeyboardInterrupt:
            runner.finish_steps()
            raise
        finally:
            saved.closed = True
            runner.abandon()
    elif not saved.by_same_job:
        return Outcome("skipped", reason="the run had already finished")
    last = (key for key, dependents in workflow.dependents.items() if not dependents)
    results = {key: saved.tasks[key].result for key in last if key in saved.tasks}
    kept = {key: json.loads(text) for key, text in results.items() if text != "null"}
    return Outcome(result=exempt_from_depth(kept) or None)


class _Runner:
    def __init__(self, workflow: Workflow, delivery: Delivery, saved: Checkpoint) -> None:
        self._workflow = workflow
        self._delivery = delivery
        self._saved = saved
        self._place = {key: place for place, key in enumerate(workflow.tasks)}
        self._blockers = {key: len(task.after) for key, task in workflow.tasks.items()}
        self._ready: list[tuple[int, str]] = []
        self._waiting: list[tuple[int, str]] = []
        self._running: dict[str, int] = {}
        self._deadlines = Deadlines(delivery, workflow.concurrency > 1)
        self._inbox: queue.SimpleQueue[_Ended] = queue.SimpleQueue()
        self._threads: dict[str, threading.Thread] = {}
        self._failed: list[str] = []
        self._cause: BaseException | None = None
        self._interrupted = False
        self._overdue = False  # a task has passed its timeout, so the others were told to stop

    def run(self) -> None:
        self._charge_timeout()
        self._offer([key for key, blockers in self._blockers.items() if not blockers])
        while (starting := self._pick()) or self._running:
            if starting or self._saved.has_unsaved:
                self._saved.save(self._running)
            if self._saved.cancelled:
                self._interrupted = True
                for task in starting:
                    del self._running[task.key]
            elif self._workflow.concurrency == 1:
                self._settle(contextvars.copy_context().run(self._attempt, starting[0]))
                continue
            else:
                for task in starting:
                    self._start_thread(task)
            if self._running:
                self._await_one()
        self._close()

    def _charge_timeout(self) -> None:
        note = self._delivery.claim.note
        task = self._workflow.tasks.get(note.removeprefix(TIMED_OUT))
        if task and note.startswith(TIMED_OUT) and self._saved.continued:
            before = self._saved.tasks.get(task.key)
            if before is None or before.status == "waiting":
                limit = task.timeout or 0
                error = TaskTimeout(f'task "{task.key}" ran past its timeout of {limit:g} s')
                self._record(_Ended(task, error=error), self._saved.now() - round(limit * 1000))

    def _offer(self, keys: list[str]) -> None:
        """Place tasks that nothing blocks any longer, and pass over those that are done."""
        while keys:
            key = keys.pop()
            state = self._saved.tasks.get(key)
            if state is None and (skipped := self._skipped_before(key)):
                state = SavedTask(
                    "skipped", reason=f'it comes after "{skipped}", which was skipped'
                )
                self._saved.note(key, state)
            if state is None:
                heapq.heappush(self._ready, (self._place[key], key))
            elif state.status == "waiting":
                heapq.heappush(self._waiting, (state.retry_at, key))
            elif state.status == "failed":
                self._failed.append(key)
            else:
                for dependent in self._workflow.dependents[key]:
                    self._blockers[dependent] -= 1
                    if not self._blockers[dependent]:
                        keys.append(dependent)

    def _skipped_before(self, key: str) -> str | None:
        for earlier in self._workflow.tasks[key].after:
            if self._saved.tasks[earlier].status == "skipped":
                return earlier
        return None

    @property
    def _given_up(self) -> bool:
        return bool(self._failed) and self._workflow.stop_on_error

    def _pick(self) -> list[Task]:
        watch, now = self._delivery.watch, self._saved.now()
        while self._waiting and self._waiting[0][0] <= now:
            key = heapq.heappop(self._waiting)[1]
            heapq.heappush(self._ready, (self._place[key], key))
        if self._ready and (watch.stopping or watch.cancelled):
            self._interrupted = True
        starting: list[Task] = []
        if not (self._interrupted or self._given_up or self._overdue or watch.must_replace):
            while self._ready and len(self._running) < self._workflow.concurrency:
                key = heapq.heappop(self._ready)[1]
                self._running[key] = now
                starting.append(self._workflow.tasks[key])
        return starting

    def _start_thread(self, task: Task) -> None:
        def run() -> None:
            with pools.work_lock(threading.current_thread()):
                ended = context.run(self._attempt, task)
                django_connections.close_own()
            self._inbox.put(ended)

        context = contextvars.copy_context()
        self._threads[task.key] = threads.start_unowned(run, f"task {task.key}")

    def finish_steps(self) -> None:
        deadline = time.monotonic() + self._delivery.store.settings.grace
        while self._deadlines.stop_at_next_step() and time.monotonic() < deadline:
            time.sleep(LOOK_EVERY)

    def abandon(self) -> None:
        """If the delivery was cut short, give the tasks in other threads a moment to stop."""
        self._deadlines.close()
        deadline = time.monotonic() + _TIME_TO_STOP
        for key in self._running.keys() & self._threads.keys():
            self._threads[key].join(max(deadline - time.monotonic(), 0))
            self._delivery.watch.must_replace |= self._threads[key].is_alive()

    def _await_one(self) -> None:
        self._overdue |= self._deadlines.spare_steps()
        wait = (self._waiting[0][0] - self._saved.now()) / 1000 if self._waiting else LOOK_EVERY
        try:
            attempt = self._inbox.get(timeout=min(max(wait, 0.001), LOOK_EVERY))
        except queue.Empty:
            return
        self._settle(attempt)

    def _attempt(self, task: Task) -> _Ended:
        bind_contextvars(task=task.key)
        ctx = TaskContext(self._delivery, self._number(task), self._workflow, self._saved, task.key)
        try:
            try:
                self._deadlines.start(task.key, ctx._attempt, task.timeout)
                # Its saved steps may have made the condition false, but the rest is still to do.
                condition = None if self._saved.has_steps(task.key) else task.condition
                value = run_attempt(task.function, ctx, condition)
            finally:
                self._deadlines.end(task.key)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and self._workflow.concurrency == 1:
                raise
            return _Ended(task, error=error)
        if value is SKIPPED:
            return _Ended(task)
        if (steps := ctx._attempt.steps) and steps.unawaited:
            cause = f'step "{steps.unawaited[0]}" is async, and was never awaited'
            return _Ended(task, error=Unsavable(f"{cause}: write `await ctx.step(...)`"))
        try:
            what = f'the result of task "{task.key}"'
            result = encode_result(value, what)
            self._saved.reserve(result, what)
        except InvalidInput as error:
            return _Ended(task, error=Unsavable(error))
        return _Ended(task, result)

    def _number(self, task: Task) -> int:
        before = self._saved.tasks.get(task.key)
        return before.attempts + 1 if before else 1

    def _settle(self, attempt: _Ended) -> None:
        started = self._running.pop(attempt.task.key)
        self._threads.pop(attempt.task.key, None)
        if isinstance(attempt.error, LeaseLost):
            raise attempt.error
        if isinstance(attempt.error, Interrupted):
            self._interrupted = True
        else:
            self._record(attempt, started)
            self._offer([attempt.task.key])

    def _record(self, attempt: _Ended, started: int) -> None:
        task, result, error = attempt
        number, now = self._number(task), self._saved.now()
        if result is not None:
            state = SavedTask("finished", number, started, now, 0, "", "", result)
            log.info("task_finished", task=task.key, attempt=number, ms=now - started)
        elif error is None:
            state = SavedTask("skipped", 0, started, now, reason="its condition was false")
            log.info("task_skipped", task=task.key)
        else:
            retry = None if isinstance(error, Unsavable) else task.retry
            wait = retry.wait(number, error) if retry else None
            cause, trace = tracebacks.summary(error), tracebacks.details(error)
            if wait is None:
                state = SavedTask("failed", number, started, now, 0, cause, trace)
                self._cause = self._cause or error
            else:
                retry_at = now + round(wait * 1000)
                state = SavedTask("waiting", number, started, now, retry_at, cause, trace)
            log.warning("task_failed", task=task.key, attempt=number, error=cause, retry_in=wait)
        self._saved.note(task.key, state)

    def _close(self) -> None:
        if not self._given_up and (self._interrupted or self._ready or self._waiting):
            self._saved.save({})
            if self._overdue:
                raise Postponed(0, "a task only just met its timeout")
            if self._interrupted:
                raise Interrupted
            if self._ready:
                raise Postponed(0, "a failed task left something running")
            retry_at, key = self._waiting[0]
            raise Postponed(max(retry_at - self._saved.now(), 0), f'task "{key}" will be retried')
        self._saved.save({}, "failed" if self._failed else "finished")
        if self._failed:
            first, *others = self._failed
            more = f" (and {len(others)} more: {', '.join(others[:5])})" if others else ""
            reason = self._saved.tasks[first].reason
            raise RunFailed(f'task "{first}" failed{more}: {reason}') from self._cause
