"""Assembles the Lua scripts.

Three things are filled in, so that no name or position is written twice:
- a line `-- uses: a b` becomes lua/lib/a.lua and lua/lib/b.lua, unless they are in scope already.
  Redis builds every function anew in each call, so a rare branch has its own `uses` line;
- `key.leases` becomes the text of `keys.LEASES`, and `fixed.one_off` that of a constant below;
- `job.slot` and `entry.slot`, on any variable whose name ends so, become that field's index.
"""

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from outpost.model.names import ONE_OFF
from outpost.model.version import DATA_ID_LENGTH, ONLY_VERSION
from outpost.store import keys
from outpost.store.records import FORMAT_VERSION, STOCK_FUNCTION, Marker, PackedEntry

ONE_OFF_FAILED = ONE_OFF + "!"
FORGET_AFTER_MS = 30 * 86_400_000
REPLICA_LIFETIME_MS = 15_000
# How many earlier triggers and disabled spans, and how many versions, Redis keeps for a schedule.
CHANGES_KEPT = 100
VERSIONS_KEPT = 20
# How far ahead a cursor is kept, to keep out replicas of outpost 0.1: see scheduler/unranked.py.
CURSOR_HOLD_MS = 5000
# More than two releases of the tz database differ by, unless a zone crosses the date line.
ZONE_SHIFT_MS = 3 * 3_600_000

_FOLDER = Path(__file__).with_name("lua")
_FIXED = {
    "format": str(FORMAT_VERSION),
    "one_off": ONE_OFF,
    "one_off_failed": ONE_OFF_FAILED,
    "data_prefix": f'["{STOCK_FUNCTION}"',
    "forget_after": FORGET_AFTER_MS,
    "replica_lifetime": REPLICA_LIFETIME_MS,
    "changes_kept": CHANGES_KEPT,
    "versions_kept": VERSIONS_KEPT,
    "cursor_hold": CURSOR_HOLD_MS,
    "data_id_length": DATA_ID_LENGTH,
    "only_version": ONLY_VERSION,
    "zone_shift": ZONE_SHIFT_MS,
}
_USES = re.compile(r"^( *)-- uses: (.+)$", re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_FIELD = re.compile(r"\b(key|fixed|\w*job|\w*entry)\.([a-z_]+)")


class Script(NamedTuple):
    sha: bytes
    source: str


@cache
def script(name: str) -> Script:
    source = _FIELD.sub(_fill, _COMMENT.sub("", _expand(name, set())))
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    return Script(sha.encode(), source)


def _expand(name: str, in_scope: set[str]) -> str:
    def include(line: re.Match[str]) -> str:
        scope = in_scope.copy() if line[1] else in_scope
        parts = []
        for library in line[2].split():
            if library not in scope:
                scope.add(library)
                parts.append(_expand(f"lib/{library}", scope))
        return "".join(parts)

    return _USES.sub(include, (_FOLDER / f"{name}.lua").read_text())


def _fill(match: re.Match[str]) -> str:
    owner, field = match.groups()
    if owner == "key":
        return json.dumps(getattr(keys, field.upper()))
    if owner == "fixed":
        return json.dumps(_FIXED[field])
    fields = Marker._fields if owner.endswith("job") else PackedEntry._fields
    return f"{owner}[{fields.index(field) + 1}]"
