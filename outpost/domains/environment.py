"""`${NAME}` and `${NAME:-default}` in a domain's settings."""

import os
import re

from outpost.model.errors import InvalidInput

VARIABLE = re.compile(r"\$\{(\w+)(?::-((?:[^{}]|\{\w+\})*))?\}")


class UnsetVariable(InvalidInput):
    """A setting that is being used names a variable that has no value."""


def expand(setting: str) -> str:
    def value(match: re.Match[str]) -> str:
        # An empty variable counts as unset, or "${ROOT}/audit" would quietly become "/audit".
        found = os.environ.get(match[1], "").strip() or match[2]
        if found is None:
            raise UnsetVariable(
                f"the variable {match[1]} is not set. Set it, or write ${{{match[1]}:-default}}"
            )
        return found

    return VARIABLE.sub(value, setting)
