"""Short chaos runs, and proof that the checker notices a broken engine."""

import pytest

from tests.chaos import faults
from tests.chaos.run import Run

pytestmark = pytest.mark.timeout(400)


def without(*edits):
    """Rewrites Lua in the run's private copy of the package."""

    def alter(package):
        for name, old, new in edits:
            script = package / "store" / "lua" / f"{name}.lua"
            assert old in script.read_text(), f"{name}.lua has changed: update this mutation"
            script.write_text(script.read_text().replace(old, new))

    return alter


def in_turn(*chosen):
    """One fault made of several, so that all strike however slow the machine is."""

    def sequence(run, role, dice):
        for fault in chosen:
            fault(run, role, dice)
            if role != "redis":
                run.fleet.fill(role, faults.REPLICAS)

    return 86_400, [sequence]


def test_the_promises_hold_under_faults_of_every_part(tmp_path):
    lanes = {
        "scheduler": in_turn(faults.kill, faults.freeze, faults.rolling_restart, faults.kill_all),
        "worker": in_turn(faults.kill, faults.zombie, faults.kill_child, faults.rolling_restart),
        "redis": in_turn(faults.crash, faults.lossy_failover, faults.failover),
    }
    report = Run(tmp_path, rate=20).go(seconds=1, seed=1, lanes=lanes)

    assert not report.findings.violations, str(report)
    assert report.findings.outcomes["success"], str(report)


def test_the_checker_fails_without_the_dedup(tmp_path):
    alter = without(
        ("publish", "if slot <= cursor then", "if false then"),
        ("publish", "id, marker, 'NX')", "id, marker)"),
    )
    report = Run(tmp_path, rate=10, alter=alter).go(seconds=4, seed=1, lanes={}, patience=3)

    assert "published twice" in report.findings.violations, str(report)


def test_the_checker_fails_without_the_fence(tmp_path):
    alter = without(
        ("checkpoint", "  return 0\n", ""),
        ("renew", "return reply", "for i in ipairs(reply) do reply[i] = 1 end return reply"),
    )
    lanes = {"worker": in_turn(faults.zombie)}
    report = Run(tmp_path, rate=10, alter=alter).go(seconds=1, seed=1, lanes=lanes)

    assert "fence" in report.findings.violations, str(report)
