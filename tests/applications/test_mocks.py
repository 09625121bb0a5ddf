"""An application's tests replace parts of the standard library around the sandbox."""

import sys

import pytest

SCRIPT = """
import sys
from unittest import mock
from outpost import handler
from outpost.testing import Sandbox

target = sys.argv[1]
with Sandbox() as sandbox:
    sandbox.add(handler("divide")(lambda ctx: 1 / ctx.input))
    sandbox.queue.publish(id="first", handler="divide", input=1)
    sandbox.run() if target == "builtins.open" else None  # which reads outpost's own files
    sandbox.queue.publish_many({"id": str(n), "handler": "divide", "input": n} for n in (1, 0))
    with mock.patch(target) as replaced:
        entries = sandbox.run()
assert [each.status for each in entries][-2:] == ["success", "failed"], entries
assert target == "builtins.open" or not replaced.called, replaced.mock_calls
"""


@pytest.mark.parametrize(
    "target", ["builtins.open", "subprocess.Popen", "os.chdir", "os.umask", "os.open"]
)
def test_the_sandbox_neither_trips_over_a_mock_nor_calls_it(project, target):
    script = project.spawn([sys.executable, project.write("script.py", SCRIPT), target])
    assert script.wait() == 0, script.output
