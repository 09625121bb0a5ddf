import re
import subprocess

from tests.deploy.manifests import load
from tests.support.programs import require
from tests.support.project import REPOSITORY

FOLDER = REPOSITORY / "deploy" / "prometheus"


def test_each_alert_fires_when_it_should_and_not_before():
    for arguments in ("check rules alerts.yaml", "test rules alerts_test.yaml"):
        command = [require("promtool"), *arguments.split()]
        ran = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr


def test_each_alert_has_a_case_and_a_section_in_the_runbook():
    (rules,) = load((FOLDER / "alerts.yaml").read_text())
    (cases,) = load((FOLDER / "alerts_test.yaml").read_text())
    alerts = [rule["alert"] for rule in rules["groups"][0]["rules"]]
    checks = [check for case in cases["tests"] for check in case["alert_rule_test"]]
    runbook = (REPOSITORY / "docs" / "how-to" / "runbook.md").read_text()

    assert {check["alertname"] for check in checks if check["exp_alerts"]} == {*alerts}
    assert re.findall(r"^## (Outpost\w+)$", runbook, re.MULTILINE) == alerts
