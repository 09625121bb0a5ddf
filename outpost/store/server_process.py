"""The embedded redis-server process: start it, wait for it, stop it."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from outpost.model.errors import RedisUnavailable
from outpost.store.server_binary import ServerBinary, choose_binary

if TYPE_CHECKING:
    import psutil

SOCKET_NAME = "redis.sock"
_PATIENCE = 30.0
_COMPACT_FROM = 1024 * 1024
_LOG_LIMIT = 1024 * 1024

# Paths are relative to the server's directory, so that its length does not matter.
_CONFIG = {
    "port": "0",
    "unixsocket": SOCKET_NAME,
    "unixsocketperm": "600",
    "pidfile": "redis.pid",
    "loglevel": "warning",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "always",
    "hash-max-ziplist-value": "256",
}
# The shell exits at once, so the server is no child of ours: it cannot become our zombie, or be
# killed with our descendants. The shell records the pid even if we are killed meanwhile.
_DETACH = 'umask 077; "$@" >>redis.log 2>&1 & echo $! >redis.pid'


class ServerProcess:
    """One server's directory, and a connection to the server. The caller serialises all calls."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.socket_path = directory / SOCKET_NAME
        self._control: socket.socket | None = None

    def ensure_running(self) -> bool:
        """Return once the server takes commands: True if it had to be started."""
        if self.attach():
            return False
        self._end_stray()
        self._start()
        return True

    def attach(self) -> bool:
        """Connect to a running server, and wait while it loads. False if there is none."""
        self.detach()
        self._control = socket.socket(socket.AF_UNIX)
        self._control.settimeout(_PATIENCE)
        try:
            self._control.connect(str(self.socket_path))
        except (FileNotFoundError, ConnectionError):
            self.detach()
            return False
        while (reply := self._ask("PING")).startswith(b"-LOADING"):
            time.sleep(0.01)
        return bool(reply)

    def detach(self) -> None:
        if self._control is not None:
            self._control.close()
            self._control = None

    def stop(self) -> None:
        """Stop the attached server. The connection closes, and this returns, when it has exited."""
        self._ask("SHUTDOWN NOSAVE")

    def compact(self) -> None:
        """Rewrite the append-only file once it has doubled.

        A server that lives for one command at a time never gets to do so itself, and each start
        would replay a longer file than the last.
        """
        record = self.directory / "compacted-size"
        try:
            compacted = int(record.read_text())
        except (FileNotFoundError, ValueError):
            compacted = 0
        if int(self._persistence().get("aof_current_size", 0)) < max(_COMPACT_FROM, 2 * compacted):
            return
        self._ask("BGREWRITEAOF")
        deadline = time.monotonic() + _PATIENCE
        while (state := self._persistence()).get("aof_rewrite_in_progress") == "1":
            if time.monotonic() > deadline:
                return
            time.sleep(0.005)
        record.write_text(state.get("aof_current_size", "0"))

    def _persistence(self) -> dict[str, str]:
        lines = self._ask("INFO persistence").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def _ask(self, command: str) -> bytes:
        """The raw reply, or nothing if the server has gone."""
        if self._control is None:
            return b""
        try:
            self._control.sendall(command.encode() + b"\r\n")
            with self._control.makefile("rb") as replies:
                line = replies.readline()
                return replies.read(int(line[1:]) + 2) if line.startswith(b"$") else line
        except ConnectionError:
            return b""
        except TimeoutError:
            raise RedisUnavailable(
                f"the embedded Redis has not answered for {_PATIENCE:g} s. End the process whose "
                f"id is in {self.directory / 'redis.pid'}, and try again"
            ) from None

    def _start(self) -> None:
        binary = self._choose_binary()
        log = self.directory / "redis.log"
        if log.exists() and log.stat().st_size > _LOG_LIMIT:
            log.replace(log.with_suffix(".log.1"))
        options = [word for name, value in _CONFIG.items() for word in (f"--{name}", value)]
        subprocess.run(
            ["/bin/sh", "-c", _DETACH, "sh", binary.path, *options],
            cwd=self.directory,
            # Redis refuses to start under a locale that is not installed.
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        started = time.monotonic()
        while not self.attach():
            waited = time.monotonic() - started
            if waited > _PATIENCE or (waited > 0.25 and self._recorded_process() is None):
                self._end_stray()
                last_words = "\n".join(log.read_text(errors="replace").splitlines()[-3:])
                raise RedisUnavailable(
                    f"the embedded Redis ({binary.path}) did not start. {log} ends:\n{last_words}"
                )
            time.sleep(0.001 if waited < 0.25 else 0.02)

    def _choose_binary(self) -> ServerBinary:
        record = self.directory / "server.json"
        try:
            saved = json.loads(record.read_text())
            major, minor = saved["version"]
            last_used = ServerBinary(str(saved["path"]), (int(major), int(minor)))
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            last_used = None
        try:
            binary = choose_binary(last_used)
        except RedisUnavailable as error:
            raise RedisUnavailable(f"{error}. Its directory is {self.directory}") from None
        if binary != last_used:
            # Recorded before the start, since a newer server converts the data as it loads it.
            draft = record.with_suffix(".new")
            with draft.open("w") as file:
                json.dump(binary._asdict(), file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(record)
        return binary

    def _end_stray(self) -> None:
        """End a server that has no socket, because two would corrupt the append-only file.

        Its socket was deleted, or the command that was starting it was killed.
        """
        if (stray := self._recorded_process()) is None:
            return
        import psutil

        with suppress(psutil.NoSuchProcess):
            stray.kill()
        deadline = time.monotonic() + _PATIENCE
        while self._recorded_process() is not None and time.monotonic() < deadline:
            time.sleep(0.005)

    def _recorded_process(self) -> "psutil.Process | None":
        """The process in the pid file, if it is alive and its id has not been reused."""
        try:
            pid = int((self.directory / "redis.pid").read_text())
        except (FileNotFoundError, ValueError):
            return None
        import psutil  # A clean stop leaves no pid file, so most starts are spared this import.

        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if SOCKET_NAME in " ".join(process.cmdline()) and self.directory.samefile(
                process.cwd()
            ):
                return process
        return None
