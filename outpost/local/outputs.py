"""The output folder of each run, and removing the old ones."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from outpost.local.directory import StoreDirectory, write_private

RUNS_KEPT = 20

_RUN = re.compile(r"([0-9]{6,})-[0-9]{8}T[0-9]{6}Z")
_PENDING = re.compile(rf"([0-9a-f]+)(?:\.({_RUN.pattern}))?")


def new_job_id() -> str:
    return secrets.token_hex(6)


class Outputs:
    """outputs/<job id>/<run>/. Runs are numbered, so their order survives a change of the clock."""

    def __init__(self, directory: StoreDirectory) -> None:
        self._root = directory.outputs
        self._pending = directory.pending_deletes

    def runs(self, job_id: str) -> list[Path]:
        """Oldest first."""
        try:
            names = filter(_RUN.fullmatch, os.listdir(self._root / job_id))
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted((self._root / job_id / name for name in names), key=_number)

    def start_run(self, job_id: str, at: datetime) -> Path:
        """A new folder. Only the holder of the job's claim calls this."""
        number = max(map(_number, self.runs(job_id)), default=0) + 1
        folder = self._root / job_id / f"{number:06}-{at.astimezone(UTC):%Y%m%dT%H%M%SZ}"
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700)
        return folder

    def latest(self, job_id: str) -> Path | None:
        """The output.md of the latest run that has ended."""
        files = (folder / "output.md" for folder in reversed(self.runs(job_id)))
        return next((file for file in files if file.is_file()), None)

    def prune(self, job_id: str) -> None:
        for folder in self.runs(job_id)[:-RUNS_KEPT]:
            self._delete(f"{job_id}.{folder.name}")

    def delete_all(self, job_id: str) -> None:
        self._delete(job_id)

    def pending_deletes(self) -> list[Path]:
        return list(map(self._folder, self._marks()))

    def retry_deletes(self) -> None:
        for name in self._marks():
            self._delete(name)

    def _marks(self) -> list[str]:
        try:
            return sorted(filter(_PENDING.fullmatch, os.listdir(self._pending)))
        except OSError:
            return []

    def _folder(self, name: str) -> Path:
        return self._root.joinpath(*name.split("."))

    def _delete(self, name: str) -> None:
        """One empty file marks each delete until it succeeds, so racing ticks need no lock."""
        folder, mark = self._folder(name), self._pending / name
        with suppress(OSError):  # On a full disk the delete matters more than its mark.
            self._pending.mkdir(mode=0o700, exist_ok=True)
            mark.touch(mode=0o600)
        with suppress(OSError):
            if folder.is_symlink():
                folder.unlink()
            shutil.rmtree(folder, ignore_errors=True)
            if not os.path.lexists(folder):
                mark.unlink()


def write_text(folder: Path, name: str, text: str) -> None:
    write_private(folder / name, text.encode(errors="replace"))


def write_meta(folder: Path, meta: Mapping[str, object]) -> None:
    write_text(folder, "meta.json", json.dumps(meta, indent=2) + "\n")


def read_meta(folder: Path) -> dict[str, object]:
    try:
        return dict(json.loads((folder / "meta.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])
