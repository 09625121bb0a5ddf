"""Where a job may run, and which variables it sees. None of this is a sandbox."""

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from outpost.model.errors import InvalidInput

_VARIABLES = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "LANG", "TERM", "TZ"}
_PRIVATE_FOLDERS = (".codex", ".ssh", ".aws", ".gnupg", ".kube", ".config")


def filtered_environment(*also: str) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _VARIABLES or name in also or name.startswith("LC_")
    }


def check_cwd(cwd: str | os.PathLike[str], field: str = "cwd") -> str:
    """The real path of a directory in which a job may run."""
    given = os.fspath(cwd)
    if "\0" in given or not os.path.isabs(expanded := os.path.expanduser(given)):
        raise InvalidInput(
            f'{field} "{given}" is not an absolute path: start it with /, or write "$PWD"'
        )
    real = os.path.realpath(expanded)
    # Both spellings count: a link may lead into a private folder, or be kept in one.
    places = {
        place
        for path in (Path(real), Path(os.path.normpath(expanded)))
        for place in (path, *path.parents)
    }
    for folder in _forbidden_folders():
        if any(_same(place, folder) for place in places):
            raise InvalidInput(
                f'{field} "{given}" is at or under {folder}, which holds secrets or '
                "configuration: choose a project's directory"
            )
    if not os.path.isdir(real):
        problem = "is not a directory" if os.path.exists(real) else "does not exist"
        raise InvalidInput(f'{field} "{given}" {problem}: name an existing directory')
    return real


def _forbidden_folders() -> Iterator[Path]:
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    yield from (Path(home, name) for home in homes for name in _PRIVATE_FOLDERS)
    yield Path("/etc")
    if codex_home := os.environ.get("CODEX_HOME"):
        yield Path(codex_home).absolute()


def _same(place: Path, folder: Path) -> bool:
    # By identity, since macOS ignores letter case and keeps /etc behind a link.
    with suppress(OSError):
        return place.samefile(folder)
    return place == folder
