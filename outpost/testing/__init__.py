"""For the tests of applications that use outpost. `outpost.testing.fixtures` is a pytest plugin."""

from outpost.testing.clock import ManualClock
from outpost.testing.publications import Publication, publications
from outpost.testing.sandbox import Sandbox

__all__ = ["ManualClock", "Publication", "Sandbox", "publications"]
