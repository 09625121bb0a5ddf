"""One marked block in the user's crontab."""

import os
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

from outpost.local.directory import StoreDirectory, write_private
from outpost.local.tick_command import TickCommand, call, require_success, store_tag
from outpost.model.errors import InvalidInput, Refused

INTERVALS = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60)
_LONGEST_COMMAND = 990  # Debian's cron takes fewer than 1,000 bytes.


class Crontab:
    kind = "crontab"
    target = "the user's crontab"

    def __init__(self, directory: StoreDirectory) -> None:
        self._directory = directory
        self._begin = f"# BEGIN outpost local tick {store_tag(directory)}"
        self._end = f"# END outpost local tick {store_tag(directory)}"

    def check_interval(self, minutes: int) -> None:
        if minutes not in INTERVALS:
            raise InvalidInput(
                f"interval of {minutes} minutes does not divide an hour, so cron cannot keep it: "
                f"use one of {', '.join(map(str, INTERVALS))}"
            )

    def render(self, command: TickCommand, minutes: int) -> str:
        # Through env, because a variable on a line of its own would reach the user's later lines.
        words = ["/usr/bin/env", *map("=".join, command.environment.items()), *command.argv]
        logs = [str(self._directory.stdout_log), str(self._directory.stderr_log)]
        for word in words + logs:
            if found := re.search(r"[%\r\n\0]|\\\\", word):
                raise InvalidInput(
                    f"{word!r} holds {found[0]!r}, which cron treats as a control character: "
                    "use a path without it"
                )
        # The shell does not start a command whose logs cannot be opened.
        line = f"mkdir -m 700 {shlex.quote(str(self._directory.logs))} 2>/dev/null; "
        line += f"{shlex.join(words)} >>{shlex.quote(logs[0])} 2>>{shlex.quote(logs[1])}"
        if (length := len(os.fsencode(line))) > _LONGEST_COMMAND:
            raise InvalidInput(
                f"the tick's command is {length} bytes long and cron takes {_LONGEST_COMMAND}: "
                "use a shorter path for the store directory"
            )
        when = "0" if minutes == 60 else "*" if minutes == 1 else f"*/{minutes}"
        return f"{self._begin}\n{when} * * * * {line}\n{self._end}\n"

    def apply(self, block: str | None) -> tuple[bool, Path | None]:
        """Install the block, or remove it. Returns whether that changed anything, and the copy."""
        old = _read()
        new = self._with_block(old or b"", os.fsencode(block or ""))
        if block or new != (old or b""):
            self._directory.prepare()
        if new == (old or b""):
            return False, None
        backup = None if old is None else self._back_up(old)
        try:
            require_success(call("crontab", "-", stdin=new))
            if self._with_block(stored := _read() or b"", os.fsencode(block or "")) != stored:
                raise Refused("crontab did not keep what it was given")
        except Refused as error:
            raise Refused(f"{error}. {_restore(old, backup)}") from None
        return True, backup

    def _with_block(self, table: bytes, block: bytes) -> bytes:
        begins, ends = (
            list(re.finditer(rb"(?m)^[ \t]*%s[ \t\r]*$\n?" % marker.encode(), table))
            for marker in (self._begin, self._end)
        )
        if not begins and not ends:
            unfinished = block and table and not table.endswith(b"\n")
            return table + (b"\n" if unfinished else b"") + block
        if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].start():
            raise Refused(
                f'the crontab does not have one "{self._begin}" followed by one "{self._end}", '
                "so outpost cannot tell its lines from yours: repair it with `crontab -e`"
            )
        return table[: begins[0].start()] + block + table[ends[0].end() :]

    def _back_up(self, table: bytes) -> Path:
        self._directory.backups.mkdir(mode=0o700, exist_ok=True)
        path = self._directory.backups / f"crontab-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        write_private(path, table)
        return path


def _read() -> bytes | None:
    """The crontab, or None if the user has none. Any other failure is an error."""
    listed = call("crontab", "-l")
    if listed.returncode == 1 and b"no crontab for" in listed.stderr:
        return None
    require_success(listed)
    return listed.stdout


def _restore(old: bytes | None, backup: Path | None) -> str:
    try:
        if _read() != old:
            require_success(
                call("crontab", "-r") if old is None else call("crontab", "-", stdin=old)
            )
    except Refused as error:
        remedy = f"`crontab {shlex.quote(str(backup))}`" if backup else "`crontab -r`"
        return f"Restoring the crontab failed too ({error}): run {remedy}"
    return "The crontab is as it was"
