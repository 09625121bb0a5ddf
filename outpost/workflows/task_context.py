"""The context of a workflow's task, which can also read results and keep steps."""

import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.names import check_text
from outpost.model.values import MAX_RESULT, encode
from outpost.workflows.checkpoint import Checkpoint
from outpost.workflows.context import Context
from outpost.workflows.delivery import Delivery, Interrupted
from outpost.workflows.workflow import Task, Workflow

# A saved step starts with one of these, so that a replay can be awaited as the first call was.
_PLAIN, _AWAITED = "=", "~"


class Unsavable(InvalidInput):
    """Work was done, but its result cannot be kept. A retry would only repeat the work."""


class TaskContext(Context):
    def __init__(
        self, delivery: Delivery, attempt: int, workflow: Workflow, saved: Checkpoint, key: str
    ) -> None:
        super().__init__(delivery, attempt)
        self._workflow = workflow
        self._saved = saved
        self._key = key
        self.unawaited: list[str] = []

    @property
    def cancelled(self) -> bool:
        return self._saved.cancelled or self._saved.closed or super().cancelled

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
        text = self._saved.step(self._key, check_text(key, "step key"))
        if text is not None:
            value = json.loads(text[1:])
            return _ready(value) if text[0] == _AWAITED else value
        if self._delivery.watch.stopping or self.cancelled:
            raise Interrupted
        value = function()
        if inspect.isawaitable(value):
            self.unawaited.append(key)
            return self._keep_awaited(key, value)
        return self._keep(key, _PLAIN, value)

    async def _keep_awaited(self, key: str, pending: Awaitable[Any]) -> Any:
        self.unawaited.remove(key)
        return self._keep(key, _AWAITED, await pending)

    def _keep(self, key: str, kind: str, value: object) -> Any:
        try:
            text = encode(value, f'the result of step "{key}"', MAX_RESULT)
            self._saved.save_step(self._key, key, kind + text)
        except InvalidInput as error:
            raise Unsavable(error) from None
        # Through JSON the first time too, so that a resume sees the same value.
        return json.loads(text)

    def _scope(self) -> tuple[str, ...]:
        return self._workflow.name, self.run_id, self._key


async def _ready(value: object) -> object:
    return value
