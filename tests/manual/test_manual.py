"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from outpost.cli import main
from tests.support.project import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|-- |&& )(outpost [a-z][^|>;\n]*)", re.MULTILINE)


def each_page(pages):
    return pytest.mark.parametrize(
        "page", pages, ids=lambda page: str(page.relative_to(REPOSITORY))
    )


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def write_python(page, project):
    """A block that starts with a file's name is that file. The others are one script, in order."""
    script = ""
    for code in blocks(page, "python"):
        if named := re.match(r"# ([\w/]+)\.py\b", code):
            project.write(f"{named[1]}.py", code)
            script += f"__import__({named[1].replace('/', '.')!r})\n"
        else:
            script += code
    return project.write("example.txt", script)


@each_page([page for page in PAGES if page.parent.name != "how-to" and blocks(page, "python")])
def test_the_python_examples_run(page, project):
    """test_guides.py runs those of the how-to pages, with their shell commands."""
    example = write_python(page, project)
    runner = ["-m", "doctest"] if example.read_text().startswith(">>>") else []
    process = project.spawn([sys.executable, *runner, example], HOME=str(project.folder))
    assert process.wait(90) == 0, process.output


@each_page(PAGES)
def test_every_command_shown_exists_with_its_flags(page):
    for code in blocks(page, "sh"):
        for line in COMMAND.findall(code.replace("\\\n", " ")):
            command, words = main, shlex.split(line, comments=True)[1:]
            while hasattr(command, "get_command"):
                command = command.get_command(
                    command.make_context("", [], resilient_parsing=True), words.pop(0)
                )
                assert command, line
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= flags, line


def test_the_start_page_works_as_typed(project):
    page = REPOSITORY / "docs/start.md"
    write_python(page, project)
    project.environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    _, run, check, dev, operate, _ = blocks(page, "sh")
    for code in (run, run, check):
        assert project.spawn(["sh", "-ec", code]).wait(60) == 0
    assert [each.output.count("sending") for each in project.processes] == [3, 0, 0]
    running = project.spawn(shlex.split(dev))
    running.await_event("scheduler_started")
    assert project.spawn(["sh", "-ec", operate]).wait(60) == 0
    assert running.stop() == 0


@each_page([*PAGES, REPOSITORY / "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[1:] if f"({page.relative_to(REPOSITORY)})" not in readme] == []


def test_no_install_command_names_the_strangers_package():
    pattern = r"""pipx? install( -[-a-zA-Z]+)* ['"]?outpost"""
    found = subprocess.run(["git", "grep", "-nE", pattern], cwd=REPOSITORY, capture_output=True)
    assert found.stdout.decode() == ""
