"""The per-user LaunchAgent that starts the tick on macOS."""

import os
import plistlib
import time
from pathlib import Path

from outpost.local.directory import StoreDirectory, write_private
from outpost.local.tick_command import TickCommand, call, require_success, store_tag
from outpost.model.errors import InvalidInput, Refused

_NO_SUCH_SERVICE = (3, 113)
_UNLOAD_PATIENCE = 30.0


class LaunchAgent:
    kind = "launchd"

    def __init__(self, directory: StoreDirectory) -> None:
        self._directory = directory
        self._label = f"outpost.local.tick.{store_tag(directory)}"
        self._domain = f"gui/{os.getuid()}"
        self._service = f"{self._domain}/{self._label}"
        self._plist = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"
        self.target = str(self._plist)

    def check_interval(self, minutes: int) -> None:
        if not 1 <= minutes <= 1440:
            raise InvalidInput(f"interval of {minutes} minutes is outside 1-1440")

    def render(self, command: TickCommand, minutes: int) -> str:
        agent = {
            "Label": self._label,
            "ProgramArguments": command.argv,
            "EnvironmentVariables": command.environment,
            "StartInterval": minutes * 60,
            "RunAtLoad": True,
            "StandardOutPath": str(self._directory.stdout_log),
            "StandardErrorPath": str(self._directory.stderr_log),
        }
        try:
            return plistlib.dumps(agent).decode()
        except ValueError:
            raise InvalidInput(
                f"a path in {command!r} holds a control character, which a plist cannot: "
                "use a path without it"
            ) from None

    def apply(self, plist: str | None) -> tuple[bool, Path | None]:
        """Install the agent, or remove it. Returns whether that changed anything, and no copy."""
        old = self._plist.read_bytes() if self._plist.exists() else None
        new = None if plist is None else plist.encode()
        was_loaded = self._is_loaded()
        if new is not None:
            self._directory.prepare()
        if was_loaded:
            self._boot_out()
        try:
            self._write(new)
            if new is not None:
                # A disabled service refuses to be bootstrapped, so enabling comes first.
                require_success(call("launchctl", "enable", self._service))
                self._bootstrap()
        except (Refused, OSError) as error:
            raise Refused(f"{error}. {self._restore(old, was_loaded)}") from None
        return new != old or was_loaded != (new is not None), None

    def _restore(self, old: bytes | None, was_loaded: bool) -> str:
        try:
            self._write(old)
            if self._is_loaded():
                self._boot_out()
            if was_loaded and old is not None:
                self._bootstrap()
        except (Refused, OSError) as error:
            return f"Restoring the previous agent failed too ({error}): install the tick again"
        return "Nothing is installed" if old is None else "The previous agent is back in place"

    def _write(self, plist: bytes | None) -> None:
        if plist is None:
            self._plist.unlink(missing_ok=True)
        else:
            self._plist.parent.mkdir(parents=True, exist_ok=True)
            write_private(self._plist, plist)

    def _is_loaded(self) -> bool:
        printed = call("launchctl", "print", self._service)
        if printed.returncode in _NO_SUCH_SERVICE or b"not find service" in printed.stderr:
            return False
        require_success(printed)
        return True

    def _bootstrap(self) -> None:
        require_success(call("launchctl", "bootstrap", self._domain, str(self._plist)))

    def _boot_out(self) -> None:
        require_success(call("launchctl", "bootout", self._service))
        # It returns while a running tick is still ending, and until then a bootstrap fails.
        deadline = time.monotonic() + _UNLOAD_PATIENCE
        while self._is_loaded() and time.monotonic() < deadline:
            time.sleep(0.1)
