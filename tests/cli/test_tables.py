import sys

import pytest

from outpost.cli.terminal import Column, print_table


@pytest.mark.parametrize(("on_terminal", "elastic"), [(False, True), (False, False), (True, False)])
def test_a_huge_cell_overflows_whole_and_pads_no_other_row(
    capsys, monkeypatch, on_terminal, elastic
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: on_terminal)
    huge = "x" * 20_000
    rows = [("a", "ok"), (huge, "ok"), ("longer", "ok")]
    print_table([Column("NEEDS", elastic=elastic), Column("STATUS")], rows)
    assert capsys.readouterr().out.splitlines()[1:] == ["a       ok", f"{huge}  ok", "longer  ok"]
