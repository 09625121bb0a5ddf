import re

import pytest

from outpost.store import scripts

NAMES = sorted(path.stem for path in scripts._FOLDER.glob("*.lua"))
LIBRARY = "".join(path.read_text() for path in scripts._FOLDER.glob("lib/*.lua"))
FUNCTIONS = set(re.findall(r"^local function (\w+)", LIBRARY, re.MULTILINE))


@pytest.mark.parametrize("name", NAMES)
def test_every_script_compiles(redis, name):
    code = scripts.script(name)
    assert redis.script_load(code.source) == code.sha.decode()


@pytest.mark.parametrize("name", NAMES)
def test_no_branch_calls_a_library_function_that_it_does_not_use(name):
    """Lua would notice only when that branch runs. A `uses` line holds to the end of its block."""
    assert [*_out_of_scope(name, set())] == []


def _out_of_scope(name, inherited):
    scopes = [(0, inherited)]
    for line in (scripts._FOLDER / f"{name}.lua").read_text().splitlines():
        depth = len(line) - len(line.lstrip())
        while line.strip() and depth < scopes[-1][0]:
            scopes.pop()
        if uses := re.match(r" *-- uses: (.+)", line):
            if depth > scopes[-1][0]:
                scopes.append((depth, set(scopes[-1][1])))
            for library in uses[1].split():
                yield from _out_of_scope(f"lib/{library}", scopes[-1][1])
        elif defined := re.match(r"local function (\w+)", line):
            scopes[-1][1].add(defined[1])
        elif not line.lstrip().startswith("--"):
            called = set(re.findall(r"(?<![\w.])(\w+)\(", line)) & FUNCTIONS
            yield from ((name, each) for each in called - scopes[-1][1])
