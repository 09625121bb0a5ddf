"""Refusing at start a hook that would do nothing, or fail only once it was needed."""

import inspect
from collections.abc import Callable
from typing import Any

from outpost.model.errors import InvalidInput

_PARAMETERS = {"setup": (), "on_error": ("error", "failure")}
_NOT_RUN_BY_A_CALL = (
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
)


def check_hook(function: Callable[..., Any], field: str, path: str = "") -> None:
    what, parameters = f'{field} "{path}"' if path else field, _PARAMETERS[field]
    if not callable(function):
        raise InvalidInput(f"{what} is not a function")
    if any(test(function) for test in _NOT_RUN_BY_A_CALL):
        raise InvalidInput(
            f"{what} must not be async, or yield: calling it would not run its body. "
            "For async work, call asyncio.run from a plain function"
        )
    try:
        # A decorator may supply the other arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except ValueError:  # some built-in functions have no signature
        return
    except TypeError:
        raise InvalidInput(f"{what} must take ({', '.join(parameters)})") from None
