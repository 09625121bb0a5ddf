"""A store whose scripts take the time from a clock in this process. For `outpost.testing`."""

from collections.abc import Callable
from typing import Any

from outpost.model.settings import Settings
from outpost.store.scripts import script
from outpost.store.store import Argument, Store

_REDIS_TIME = "redis.call('TIME')"
_GIVEN_TIME = "{string.match(table.remove(ARGV), '(%d+) (%d+)')}"


class ManualTimeStore(Store):
    """Only the expiry of keys still follows Redis's own clock."""

    def __init__(self, settings: Settings, now: Callable[[], int]) -> None:
        super().__init__(settings)
        self._now = now

    def call(self, *command: Argument) -> Any:
        return self._time() if command == ("TIME",) else super().call(*command)

    def run(self, name: str, *arguments: Argument) -> Any:
        source = script(name).source
        if _REDIS_TIME not in source:
            return super().run(name, *arguments)
        source = source.replace(_REDIS_TIME, _GIVEN_TIME)
        return self.call("EVAL", source, 0, *arguments, b" ".join(self._time()))

    def _time(self) -> list[bytes]:
        return [b"%d" % part for part in divmod(self._now() * 1000, 1_000_000)]
