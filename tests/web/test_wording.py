import pytest

from outpost.operations.wording import TIGHT, span


@pytest.mark.parametrize(
    ("seconds", "spaced", "tight"),
    [
        (0.34, "340 ms", "340ms"),
        (0.9996, "1 s", "1s"),
        (4.24, "4.2 s", "4.2s"),
        (59.99, "1 min", "1m"),
        (200, "3 min 20 s", "3m 20s"),
        (90_000, "1 d 1 h", "1d 1h"),
    ],
)
def test_the_dashboard_and_the_terminal_round_a_span_alike(seconds, spaced, tight):
    assert (span(seconds), span(seconds, TIGHT)) == (spaced, tight)
