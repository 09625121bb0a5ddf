"""Finding a job's script under the script root, and the command that runs it."""

import codecs
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from outpost.local.credentials import guard
from outpost.local.directory import explaining, write_private
from outpost.model.errors import InvalidInput

LARGEST_SCRIPT = 1024 * 1024
_SHELL = re.compile(r"(?:^|[/ ])(?:a|ba|da|fi|m?k|t?c|z)?sh(?: |$)")


class Script(NamedTuple):
    interpreter: list[str]
    path: Path
    cleaned: bytes | None  # What is run instead, if the interpreter would misread the file.

    @contextmanager
    def command(self, job_id: str) -> Iterator[list[str]]:
        """The argv. Only the holder of the job's claim calls this."""
        if self.cleaned is None:
            yield [*self.interpreter, str(self.path)]
            return
        # Beside the script, so that `dirname "$0"` still finds its neighbours.
        copy = self.path.with_name(f".{job_id}.{self.path.name}")
        with explaining(f"{self.path} needs a copy without CRLF or a byte order mark beside it"):
            write_private(copy, self.cleaned)
        try:
            yield [*self.interpreter, str(copy)]
        finally:
            copy.unlink(missing_ok=True)


def check_script(root: Path, name: str) -> Script:
    """The script, if it passes every rule as it is on disk now."""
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
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    first_line = text.partition("\n")[0]
    if "\0" in first_line:
        raise InvalidInput(
            f'script "{name}" is not UTF-8 text: save it as UTF-8, '
            "or call the program from a short script"
        )
    guard(f'script "{name}"', text)
    interpreter = _by_shebang(first_line) or _by_extension(name, path)
    program = shutil.which(interpreter[0])
    if program is None:
        raise InvalidInput(
            f'script "{name}" needs {interpreter[0]!r:.100}, which was not found: '
            "install it, or change the script's #! line"
        )
    cleaned = _cleaned(content, " ".join(interpreter))
    argv = [os.path.abspath(program), *interpreter[1:]]
    return Script(argv, path, None if cleaned == content else cleaned)


def _cleaned(content: bytes, interpreter: str) -> bytes:
    """Without what a Windows editor adds, where the interpreter would take it for code."""
    is_shell = _SHELL.search(interpreter)
    if is_shell or content.startswith(codecs.BOM_UTF8 + b"#!"):
        content = content.removeprefix(codecs.BOM_UTF8)
    # A CRLF that is only in the middle may be meant, as in a here-document of mail headers.
    if is_shell and (content.partition(b"\n")[0].endswith(b"\r") or content.endswith(b"\r\n")):
        content = content.replace(b"\r\n", b"\n")
    return content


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
