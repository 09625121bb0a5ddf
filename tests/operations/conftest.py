from datetime import UTC, datetime

import pytest

from outpost.testing import Sandbox
from tests.support.smtp import smtp  # noqa: F401

START = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)


@pytest.fixture
def box():
    with Sandbox(START) as sandbox:
        yield sandbox


@pytest.fixture
def db(box):
    """The sandbox's store."""
    return box.queue.store
