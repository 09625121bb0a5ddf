"""The store directory: where it is, what it holds, and the format it was written in."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from outpost.model.errors import InvalidInput, Refused

FORMAT = 1
_LOG_LIMIT = 1024 * 1024


class StoreDirectory:
    """The paths of one store. Only `prepare` creates them."""

    def __init__(self, store_dir: str | os.PathLike[str] | None = None) -> None:
        if store_dir is None:
            store_dir = os.environ.get("OUTPOST_HOME") or "~/.outpost"
        if not os.fspath(store_dir) or "\0" in os.fspath(store_dir):
            raise InvalidInput(f"store directory {store_dir!r} is not a path")
        self.root = Path(os.path.realpath(os.path.expanduser(store_dir)))
        self.scripts = self.root / "scripts"
        self.outputs = self.root / "outputs"
        self.logs = self.root / "logs"
        self.backups = self.root / "backups"
        self.pending_deletes = self.root / "pending-deletes"
        self.stdout_log = self.logs / "tick.out.log"
        self.stderr_log = self.logs / "tick.err.log"
        self._format_file = self.root / "local-format"

    def exists(self) -> bool:
        """Whether a store has been made here. Refuses one that this release cannot read."""
        with explaining(f"the store {self.root} cannot be read"):
            try:
                written = self._format_file.read_text("utf-8-sig", "replace").strip()
            except FileNotFoundError:
                # A lost format file must not make the jobs beside it disappear.
                return self.outputs.is_dir() and (self.root / "redis").is_dir()
        if not written.isdecimal() or len(written) > 9:
            raise Refused(
                f"{self._format_file} holds {written[:20]!r}, not a format number. "
                f"Restore it from a backup; this release writes {FORMAT}"
            )
        if int(written) > FORMAT:
            raise Refused(
                f"the store {self.root} has format {written}, and this release of outpost reads "
                f"up to format {FORMAT}. Upgrade outpost; the store was not changed"
            )
        return True

    def prepare(self) -> None:
        """Make what is missing, and keep it private to the user."""
        self.exists()
        folders = [self.scripts, self.outputs, self.logs]
        with explaining(f"the store {self.root} cannot be written"):
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.root.stat().st_uid != os.geteuid():
                raise Refused(
                    f"the store {self.root} belongs to another user. "
                    "Run outpost as that user, or choose another with --store-dir"
                )
            # A directory with other things in it is not ours to close.
            if set(self.root.iterdir()) <= set(folders):
                folders.append(self.root)
            for folder in folders:
                folder.mkdir(mode=0o700, exist_ok=True)
                if folder.stat().st_mode & 0o077:
                    folder.chmod(0o700)
            if not self._format_file.exists():
                write_private(self._format_file, f"{FORMAT}\n".encode())

    @contextmanager
    def locked(self, shared: bool = False) -> Iterator[None]:
        """Keeps a job from being added or removed while a claim is taken. Never held for a run."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            yield
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def rotate_logs(self) -> None:
        for log in (self.stdout_log, self.stderr_log):
            with suppress(OSError):
                if log.stat().st_size > _LOG_LIMIT:
                    log.replace(log.with_suffix(".log.1"))


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only the user can read, and that is never seen half written."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


@contextmanager
def explaining(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"{problem}: {error}") from error
