"""Runs the examples of the how-to pages. A block that starts with a file's name is that file."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from outpost.cli import COMMANDS
from tests.support.project import REPOSITORY

PAGES = (
    "alerts django-and-hooks history-and-controls migrating one-off-jobs policies rq-call "
    "stored-schedules testing"
).split()


@pytest.mark.parametrize("page", PAGES)
def test_every_example_runs(project, page):
    text = (REPOSITORY / f"docs/how-to/{page}.md").read_text()
    if page == "django-and-hooks":
        shutil.copytree(REPOSITORY / "tests/applications/shop", project.folder / "shop")
    elif "outpost init" in text:
        (project.folder / "evidence.py").unlink()
        project.run("init")
    commands = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if file := re.match(r"# (\S+\.py)\n", code):
            project.write(file[1], code)
        else:
            # `doctor` rightly fails here, where no scheduler runs.
            code = code.replace("outpost doctor", "outpost doctor || [ $? = 1 ]")
            commands.append(["bash", "-ec", code] if language == "sh" else ["python", "-c", code])

    assert commands
    for command in commands:
        process = project.spawn(
            command,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            ALERT_URL="json://127.0.0.1/unused",
            PING_URL="http://127.0.0.1/unused",
        )
        assert process.wait(100) == 0 and "Traceback" not in process.output, process.output


def test_the_reference_names_every_command():
    text = (REPOSITORY / "docs/reference/cli.md").read_text()

    assert [name for group in COMMANDS.values() for name in group if f"`{name}" not in text] == []
