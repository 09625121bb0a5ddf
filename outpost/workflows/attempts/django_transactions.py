"""Django transactions that are open around saved work, and can still roll its writes back."""

import re
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

_WRITES_NOTHING = re.compile(r"[\s(]*(SELECT|SHOW|SET|SAVEPOINT|RELEASE|ROLLBACK)\b", re.IGNORECASE)

# Only Django holds these hooks, and it drops them when their transaction ends either way.
_hooks: WeakValueDictionary[Hashable, Callable[[], None]] = WeakValueDictionary()


def open_transactions() -> list[Any]:
    """This thread's connections that are in an `atomic` block, other than a test case's own."""
    if "django.db" in sys.modules:
        with suppress(Exception):  # a library may have imported Django that nobody has configured
            return [
                connection
                for connection in sys.modules["django.db"].connections.all(initialized_only=True)
                if not all(block._from_testcase for block in connection.atomic_blocks)
            ]
    return []


def awaits_commit(name: Hashable) -> bool:
    """Whether the transaction of `OuterWrites.on_commit` under this name is still open."""
    return name in _hooks


class OuterWrites:
    """Notes the `connections` on which a block writes in a transaction that began before it."""

    def __enter__(self) -> "OuterWrites":
        self.connections: set[Any] = set()
        self._open = open_transactions()
        for connection in self._open:
            connection.execute_wrappers.append(self._execute)
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._open:
            connection.execute_wrappers.remove(self._execute)

    def on_commit(self, name: Hashable, action: Callable[[], None]) -> None:
        """Call `action` once all of them have committed."""
        left = len(self.connections)

        def hook() -> None:
            nonlocal left
            left -= 1
            if not left:
                action()

        _hooks[name] = hook
        for connection in self.connections:
            connection.on_commit(hook)

    def _execute(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        if not _WRITES_NOTHING.match(str(sql)):
            self.connections.add(context["connection"])
        return execute(sql, params, many, context)
