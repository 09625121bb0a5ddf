"""Which tz database this process reads: the system's or the `tzdata` package's, if that is newer.

`zoneinfo` by itself always prefers the system's, however old it is.
"""

import re
import zoneinfo
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import tzdata

# Linux names the release on the first line of the one, and macOS in the other.
_VERSION_FILES = ("tzdata.zi", "+VERSION")
_VERSION = re.compile(rb"\d{4}[a-z]+")


class ZoneData(NamedTuple):
    version: str  # such as "2023c"
    from_package: bool


class _PackagedZone(ZoneInfo):
    def __reduce__(self) -> tuple[Any, ...]:
        # A zone that was read from a file refuses to be pickled, and so would every slot in it.
        return open_zone, (self.key,)


@cache
def zone_data() -> ZoneData:
    """A system database that does not tell its version counts as the older one."""
    system, packaged = _system_version(), tzdata.IANA_VERSION
    return ZoneData(max(system, packaged), system < packaged)


@cache
def open_zone(key: str) -> ZoneInfo:
    """Raises as `ZoneInfo` does. The caller has checked that `key` is a name, not a path."""
    # With no system database, `ZoneInfo` reads the package's by itself.
    if zone_data().from_package and any(Path(each, key).is_file() for each in zoneinfo.TZPATH):
        path = Path(tzdata.__file__).with_name("zoneinfo") / key
        with suppress(OSError), path.open("rb") as file:
            return _PackagedZone.from_file(file, key)
    return ZoneInfo(key)


def _system_version() -> str:
    for folder in filter(Path.is_dir, map(Path, zoneinfo.TZPATH)):
        for name in _VERSION_FILES:
            with suppress(OSError), (folder / name).open("rb") as file:
                if found := _VERSION.search(file.readline(100)):
                    return found[0].decode()
    return ""
