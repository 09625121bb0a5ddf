import os
from collections.abc import Iterator
from pathlib import Path


def project_files(root: Path) -> Iterator[Path]:
    """Regular files under `root`, leaving out hidden folders and caches."""
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())
