"""The folder that an archive is written to."""

import re
from datetime import date
from pathlib import Path

from outpost.domains.environment import VARIABLE, expand
from outpost.domains.problems import unknown
from outpost.model.errors import InvalidInput
from outpost.model.passwords import redact

_PARTS = ("year", "month", "day")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def check_destination(text: str) -> None:
    if re.match(r"\s*(?!file:(?!//[^/]))[A-Za-z][\w+.-]+:", text):
        raise InvalidInput(f'"{redact(text)}" is not a local path. Mount the storage as a folder')
    for name in _PLACEHOLDER.findall(VARIABLE.sub("", text)):
        if name not in _PARTS:
            raise InvalidInput(unknown("placeholder", name, _PARTS))


def destination_folder(text: str, base: Path, day: date) -> Path:
    check_destination(text := expand(text))
    parts = dict(zip(_PARTS, day.isoformat().split("-"), strict=True))
    return local_path(_PLACEHOLDER.sub(lambda match: parts[match[1]], text), base)


def local_path(text: str, base: Path) -> Path:
    """A path or a `file:` URL. A relative one starts from `base`."""
    return base / Path(re.sub("^file:(//)?", "", text.strip())).expanduser()
