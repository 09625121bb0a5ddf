"""A plain RQ job, for workers that know nothing of outpost."""

import inspect
import json
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from outpost.model.errors import InvalidInput
from outpost.model.extent import MAX_DEPTH, TooDeep, TooLarge, as_builtin, measure
from outpost.model.values import MAX_INPUT, MIB, canonical, describe_size, refusal

STOCK_QUEUE = "default"
# A pickle holds a repeated value once, but the fingerprint spells out every repetition.
_MAX_SPELLED = 4 * MIB


@dataclass(frozen=True)
class RqCall:
    """Calls `function`, a dotted path, on a stock RQ worker with its default serializer."""

    function: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    data: bytes = field(init=False, repr=False, compare=False)
    fingerprint: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if inspect.isroutine(self.function):
            path = f"{self.function.__module__}.{self.function.__qualname__}"
            raise InvalidInput(f'RqCall takes a dotted path, not the function: write "{path}"')
        if not (isinstance(self.function, str) and re.fullmatch(r"\w+(\.\w+)+", self.function)):
            raise InvalidInput(
                f'RqCall function {self.function!r} must be a dotted path, as in "package.function"'
            )
        if not isinstance(self.args, tuple | list):
            raise InvalidInput(f"RqCall args must be a tuple or a list, not {self.args!r}")
        try:
            call = (self.function, None, tuple(self.args), dict(self.kwargs or {}))
            # The two levels more are this tuple, and args or kwargs.
            measure(call[2:], _MAX_SPELLED, _as_spelled, MAX_DEPTH + 2)
            # Protocol 4 is the newest that every Python under RQ 1 reads.
            data = pickle.dumps(call, protocol=4)
        except (TooLarge, TooDeep) as error:
            raise refusal(error, f"an argument of {self.function}", _MAX_SPELLED) from None
        except Exception as error:
            raise InvalidInput(
                f"the arguments of {self.function} cannot be pickled: {error}"
            ) from None
        if len(data) > MAX_INPUT:
            raise InvalidInput(
                f"the arguments of {self.function} take {len(data):,} bytes; "
                f"the limit is {describe_size(MAX_INPUT)}"
            )
        object.__setattr__(self, "data", data)
        # Equal values need not pickle alike in two processes, and replicas must agree.
        spelled = json.dumps(call, default=_spelling, skipkeys=True)
        object.__setattr__(self, "fingerprint", canonical(spelled))


def _as_spelled(value: object) -> object:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, list | tuple | str | int | float):
        return as_builtin(value)
    return _spelling(value)


def _spelling(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return pickle.dumps(value, protocol=4).hex()
