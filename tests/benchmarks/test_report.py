from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.figure import Figure
from benchmarks.rig import BenchmarkFailed, new_rig
from benchmarks.rounds import Rounds


def verdicts(figure):
    return {row.contender: row.verdict for row in figure.rows()}


def test_a_time_is_better_when_lower_and_a_rate_when_higher():
    samples = {"outpost": [9, 10, 500], "slow": [30], "quick": [5]}
    times = Figure("Work", "ms", samples, {"slow": 3, "quick": 1})
    rates = Figure("Work", "jobs/s", samples, {"quick": 3}, higher_is_better=True)

    assert verdicts(times) == {"outpost": "", "slow": "met", "quick": "NOT MET, outpost loses"}
    assert verdicts(rates) == {"outpost": "", "slow": "outpost loses", "quick": "NOT MET"}


def test_a_loss_is_reported_even_without_a_target():
    figures = [
        Figure("Work", "ms", {"outpost": [10], "quick": [5], "slow": [20]}),
        Figure("Memory", "MB", {"outpost": [200]}, limit=150),
    ]
    assert report.shortfalls(figures) == [
        "Work: 0.50× quick",
        "Memory: 200 MB (target under 150 MB)",
    ]


def test_writing_one_benchmark_keeps_the_other_rows_and_the_prose(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "docs").mkdir()
    page = tmp_path / "docs/performance.md"
    page.write_text("Before\n<!-- results -->\nold\n<!-- /results -->\nAfter\n")

    for name, value in (("b", 111), ("a", 222), ("b", 333)):
        figure = Figure(f"Work <{name}>", "ms", {"outpost": [value], "peer": [999]})
        report.write({name: [figure]}, ["a", "b"], tmp_path)

    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n")
    chart = "".join(
        ElementTree.parse(tmp_path / "docs/images/performance.svg").getroot().itertext()
    )
    for written in (text, chart):
        assert written.index("222 ms") < written.index("333 ms")
        assert "111 ms" not in written


def test_each_round_starts_with_another_contender():
    order = []
    contenders = {name: lambda name=name: order.append(name) for name in ("outpost", "huey", "RQ")}

    Rounds(count=2).interleave(contenders)
    assert order == ["outpost", "huey", "RQ", "huey", "RQ", "outpost"]
    assert [*Rounds(slow_peers=False).interleave(contenders, slow=["RQ"])] == ["outpost", "huey"]
    assert [*Rounds(peers=["rq"]).interleave(contenders, slow=["RQ"])] == ["outpost", "RQ"]


def test_a_contender_that_dies_fails_the_run_with_its_output():
    with new_rig() as rig, pytest.raises(BenchmarkFailed, match="no module"):
        rig.outpost("worker", "absent")
        rig.wait(lambda: False, "work that never happens")
