import os
import shutil

import pytest


def require(name, path=None):
    """Return the path of a system program. Its absence skips the test, or fails it in CI."""
    found = shutil.which(name, path=path)
    if found:
        return found
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")
