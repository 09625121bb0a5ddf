"""Planning, installing and removing the tick of one store."""

import sys
from pathlib import Path
from typing import NamedTuple

from outpost.local.crontab import Crontab
from outpost.local.directory import StoreDirectory, explaining
from outpost.local.launch_agent import LaunchAgent
from outpost.local.tick_command import tick_command
from outpost.model.errors import InvalidInput


class Installation(NamedTuple):
    kind: str  # "crontab" or "launchd"
    action: str  # "install" or "remove"
    target: str
    content: str | None
    written: bool
    changed: bool
    backup: Path | None

    def to_json(self) -> dict[str, object]:
        return self._asdict() | {"backup": self.backup and str(self.backup)}


def install_tick(
    directory: StoreDirectory,
    *,
    interval_min: int = 5,
    execute: bool = False,
    allow_codex: bool = False,
    write: bool = False,
    remove: bool = False,
    platform: str = sys.platform,
) -> Installation:
    installer: Crontab | LaunchAgent
    installer = LaunchAgent(directory) if platform == "darwin" else Crontab(directory)
    if type(interval_min) is not int:
        raise InvalidInput(f"interval {interval_min!r} is not a whole number of minutes")
    installer.check_interval(interval_min)
    directory.exists()
    content = None
    if not remove:
        command = tick_command(directory, execute=execute, allow_codex=allow_codex)
        content = installer.render(command, interval_min)
    with explaining(f"{installer.target} was not changed"):
        changed, backup = installer.apply(content) if write else (False, None)
    action = "remove" if remove else "install"
    return Installation(installer.kind, action, installer.target, content, write, changed, backup)
