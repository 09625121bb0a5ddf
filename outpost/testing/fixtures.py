"""A pytest plugin: add `-p outpost.testing.fixtures` to pytest's options."""

from collections.abc import Iterator

import pytest

from outpost.testing.sandbox import Sandbox


@pytest.fixture
def sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    """A `Sandbox`. During the test, `outpost.connect()` with no URL reaches its Redis too."""
    with Sandbox() as made:
        monkeypatch.setenv("OUTPOST_REDIS_URL", made.url)
        yield made
