"""The Redis that outpost runs for itself when no URL is set.

Each user is a member, and holds a shared lock that the kernel drops however the process ends.
Joining and leaving pass through a second, exclusive lock, the gate. The first member starts the
server, and a leaver stops it only if it can take the members' lock exclusively.
"""

import atexit
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from outpost.model.errors import RedisUnavailable
from outpost.store.server_binary import find_redis_server
from outpost.store.server_process import SOCKET_NAME, ServerProcess

__all__ = ["EmbeddedServer", "find_redis_server"]

_LONGEST_SOCKET_PATH = 100  # bytes; macOS allows 103 and Linux 107

_members: set["EmbeddedServer"] = set()
_mutex = threading.RLock()


class EmbeddedServer:
    """One membership of the server under `home`. `with EmbeddedServer(home) as url:` holds it."""

    def __init__(self, home: Path | str) -> None:
        self.home = Path(home).absolute()
        self.directory = self.home / "redis"
        self._process = ServerProcess(self.directory)
        self._membership: BinaryIO | None = None
        self._shortcut: Path | None = None

    def join(self) -> str:
        """Become a member, start the server unless it runs, and return its unix:// URL."""
        with _mutex, self._explaining_errors():
            self._prepare_directory()
            try:
                with self._gate():
                    self._hold_membership()
                    self._shorten_socket_path()
                    self._process.ensure_running()
            except BaseException:
                with suppress(OSError, RedisUnavailable):
                    self.leave()
                raise
            return "unix://" + quote(os.fsencode(self._process.socket_path))

    def leave(self) -> None:
        """End the membership, and stop the server if it was the last. Otherwise a no-op."""
        with _mutex, self._explaining_errors():
            if self._membership is None:
                return
            try:
                if self._is_current(self._membership):
                    with self._gate():
                        if _take_alone(self._membership) and self._process.attach():
                            try:
                                self._process.compact()
                            finally:
                                self._process.stop()
                        # Inside the gate, or two leavers could each count on the other.
                        fcntl.flock(self._membership, fcntl.LOCK_UN)
                elif _take_alone(self._membership):
                    # The directory was deleted under us, and its socket may be a new server's.
                    # Only the connection that we kept reaches ours.
                    self._process.stop()
            finally:
                self._release()

    def revive(self) -> bool:
        """Start the server again, at the same URL, if it died while members remain.

        Returns True if it did. A forked child may call this for its parent.
        """
        with _mutex, self._explaining_errors():
            if self._membership is not None and not self._is_current(self._membership):
                # The directory was deleted. Its server cannot be reached, so move to a new one.
                if _take_alone(self._membership):
                    self._process.stop()
                self._membership.close()
                self._membership = None
                self._prepare_directory()
                self._hold_membership()
            if not self.directory.exists():
                return False
            with self._gate():
                with self._open_members_lock() as lock:
                    if _take_alone(lock):
                        fcntl.flock(lock, fcntl.LOCK_UN)
                        return False
                self._shorten_socket_path()
                try:
                    return self._process.ensure_running()
                finally:
                    if self._membership is None:
                        self._release()

    def __enter__(self) -> str:
        return self.join()

    def __exit__(self, *exc_info: object) -> None:
        self.leave()

    def _prepare_directory(self) -> None:
        # A home that already exists may hold the user's own files, so it is left as it is.
        for directory in [self.directory] if self.home.exists() else [self.home, self.directory]:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if directory.stat().st_uid != os.geteuid():
                raise RedisUnavailable(
                    f"{directory} belongs to another user. Run outpost as that user, "
                    "or set OUTPOST_HOME to a directory of your own"
                )
            directory.chmod(0o700)
            if not (ignore := directory / ".gitignore").exists():
                ignore.write_text("*\n")

    @contextmanager
    def _gate(self) -> Iterator[None]:
        with (self.directory / "gate.lock").open("ab") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # Closing is not enough if another thread has forked meanwhile.
                fcntl.flock(gate, fcntl.LOCK_UN)

    def _open_members_lock(self) -> BinaryIO:
        return (self.directory / "members.lock").open("a+b", buffering=0)

    def _hold_membership(self) -> None:
        if self._membership is None:
            self._membership = self._open_members_lock()
            _members.add(self)
            fcntl.flock(self._membership, fcntl.LOCK_SH)

    def _is_current(self, lock: BinaryIO) -> bool:
        try:
            return os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))
        except FileNotFoundError:
            return False

    def _shorten_socket_path(self) -> None:
        """Reach a socket whose path is too long through a link in a private directory."""
        if len(os.fsencode(self._process.socket_path)) > _LONGEST_SOCKET_PATH:
            # Not TMPDIR, which may be too long itself.
            self._shortcut = Path(tempfile.mkdtemp(prefix="outpost-", dir="/tmp"))
            self._process.socket_path = self._shortcut / SOCKET_NAME
        link = self._process.socket_path
        if self._shortcut is not None and not link.is_symlink():
            # The link is new, or a cleaner of /tmp has removed it.
            with suppress(FileExistsError):
                self._shortcut.mkdir(mode=0o700)
            if self._shortcut.lstat().st_uid != os.geteuid():
                raise PermissionError(f"{self._shortcut} belongs to another user")
            link.symlink_to(self.directory / SOCKET_NAME)

    def _release(self) -> None:
        if self._shortcut is not None:
            shutil.rmtree(self._shortcut, ignore_errors=True)
        self._forget()

    def _forget(self) -> None:
        """Close descriptors without unlocking, which in a forked child would act on the parent."""
        _members.discard(self)
        self._process.detach()
        if self._membership is not None:
            self._membership.close()
        self._membership = None
        self._shortcut = None
        self._process.socket_path = self.directory / SOCKET_NAME

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RedisUnavailable(
                f"the embedded Redis cannot use {self.directory}: {error}. "
                "Set OUTPOST_HOME to a directory that you can write to, or set OUTPOST_REDIS_URL"
            ) from error


def _take_alone(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _leave_all() -> None:
    for member in list(_members):
        with suppress(RedisUnavailable):
            member.leave()


def _forget_all() -> None:
    global _mutex
    _mutex = threading.RLock()
    for member in list(_members):
        member._forget()


atexit.register(_leave_all)
os.register_at_fork(after_in_child=_forget_all)
