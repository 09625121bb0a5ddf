"""The context of a workflow's task, which can also read results and keep steps."""

import json
from collections.abc import Callable
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.names import check_text
from outpost.workflows.attempts.steps import Steps
from outpost.workflows.checkpoint import Checkpoint
from outpost.workflows.context import Context
from outpost.workflows.delivery import Delivery
from outpost.workflows.workflow import Task, Workflow


class TaskContext(Context):
    def __init__(
        self, delivery: Delivery, attempt: int, workflow: Workflow, saved: Checkpoint, key: str
    ) -> None:
        super().__init__(delivery, attempt)
        self._workflow = workflow
        self._saved = saved
        self._key = key

    def result(self, task: Task | str) -> Any:
        key = self._workflow.key_of(task)
        saved = self._saved.tasks.get(key)
        if saved is None or not self._workflow.comes_after(self._key, key):
            raise InvalidInput(
                f'task "{self._key}" reads the result of "{key}" but does not come after it: '
                f"add it to after="
            )
        return json.loads(saved.result)

    def step(self, key: str, function: Callable[[], Any]) -> Any:
        # Made on first use, and only once, whichever threads get here together.
        steps: Steps = self._attempt.steps or vars(self._attempt).setdefault(
            "steps", Steps(self, self._saved, self._key)
        )
        return steps.call(check_text(key, "step key"), function)

    def _is_cancelled(self) -> bool:
        return self._saved.cancelled or self._saved.closed or super()._is_cancelled()

    def _scope(self) -> tuple[str, ...]:
        steps, scope = self._attempt.steps, (self._workflow.name, self.run_id, self._key)
        step = steps and self._saved.keys_per_step and steps.current
        return (*scope, step) if step else scope
