"""Finding a job's script under the script root, and the command that runs it."""

import os
import shutil
import stat
import sys
from pathlib import Path

from outpost.local.credentials import guard
from outpost.model.errors import InvalidInput

LARGEST_SCRIPT = 1024 * 1024
_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}


def script_command(root: Path, name: str) -> list[str]:
    """The argv for a script that passes every rule as it is on disk now."""
    path = _resolve(root, name)
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_SCRIPT + 1)
    except OSError as error:
        raise InvalidInput(f'script "{name}" cannot be read: {error.strerror}') from None
    if len(content) > LARGEST_SCRIPT:
        raise InvalidInput(
            f'script "{name}" is larger than 1 MiB: call the program from a short script'
        )
    text = content.decode("utf-8-sig", "replace")
    if "\0" in text.partition("\n")[0]:
        raise InvalidInput(
            f'script "{name}" is not UTF-8 text: save it as UTF-8, '
            "or call the program from a short script"
        )
    guard(f'script "{name}"', text)
    first_line = text.partition("\n")[0]
    interpreter = _by_shebang(first_line) or _by_extension(name, path)
    is_shell = any(os.path.basename(word) in _SHELLS for word in interpreter)
    # A shell would take those bytes for part of a command or a file name, and carry on.
    if is_shell and (first_line.endswith("\r") or content.startswith(b"\xef\xbb\xbf")):
        raise InvalidInput(
            f'script "{name}" has Windows line endings or a byte order mark, which a shell '
            "misreads: save it as plain UTF-8 with LF line endings"
        )
    program = shutil.which(interpreter[0])
    if program is None:
        raise InvalidInput(
            f'script "{name}" needs {interpreter[0]!r:.100}, which was not found: '
            "install it, or change the script's #! line"
        )
    return [os.path.abspath(program), *interpreter[1:], str(path)]


def _resolve(root: Path, name: str) -> Path:
    remedy = f"put the file in {root} and give its name relative to that"
    if not name or "\0" in name or os.path.isabs(name) or name.startswith("~"):
        raise InvalidInput(f'script "{name}" is not a relative name: {remedy}')
    path = Path(os.path.realpath(root / name))
    if not path.is_relative_to(os.path.realpath(root)):
        raise InvalidInput(f'script "{name}" leads outside the script root: {remedy}')
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise InvalidInput(f'script "{name}" was not found ({error.strerror}): {remedy}') from None
    if not stat.S_ISREG(mode):
        raise InvalidInput(f'script "{name}" is not a regular file: {remedy}')
    return path


def _by_shebang(first_line: str) -> list[str]:
    # Read here and not by the kernel, so that the file needs no execute bit.
    if not first_line.startswith("#!"):
        return []
    words = first_line[2:].split()
    if words[1:2] == ["-S"]:  # env splits that argument itself, and honours quotes.
        return first_line[2:].strip().split(maxsplit=1)
    return words


def _by_extension(name: str, path: Path) -> list[str]:
    interpreters = {".sh": shutil.which("bash") or "/bin/sh", ".py": sys.executable, ".js": "node"}
    for suffix in (path.suffix, Path(name).suffix):
        if suffix.lower() in interpreters:
            return [interpreters[suffix.lower()]]
    raise InvalidInput(
        f'script "{name}" does not say how to run it: start it with a #! line, '
        "or end its name with .sh, .py or .js"
    )
