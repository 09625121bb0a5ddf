"""What an error says about text that was typed, and how long it takes to say it."""

import difflib
import re
import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from outpost import Cron, Every, NotFound, Schedule, TriggerError
from outpost.cli import main
from outpost.model.names import suggestion
from outpost.operations.checks import check_schedules
from tests.support.project import REPOSITORY

LONG = "a" * 100_000


@pytest.mark.parametrize(
    "command",
    [
        "inspect {}",
        "show {}",
        "cancel {}",
        "next {}",
        "next @daily --after {}",
        "list --limit {}",
        "check {}",
        "trigger s {}",
        "{}",
    ],
)
def test_a_very_long_argument_is_refused_quickly_and_briefly(project, command):
    refusal = project.run(*command.format(LONG).split(), timeout=15)
    assert refusal.returncode in (1, 2)
    assert "Traceback" not in refusal.stderr
    assert len(refusal.stderr + refusal.stdout) < 1000


def test_a_suggestion_is_quick_among_many_long_names_that_are_alike(queue):
    queue.schedules.sync("", [Schedule(f"{'ab' * 60}{n}", Every(60), "h") for n in range(1000)])
    started = time.process_time()
    with pytest.raises(NotFound):
        queue.disable("aab" * 20 + "bba" * 20)
    assert time.process_time() - started < 1


@given(st.text("abc-", max_size=8), st.lists(st.text("abc-", min_size=1, max_size=8), max_size=20))
def test_among_ordinary_names_it_is_the_closest(name, known):
    close = difflib.get_close_matches(name, known, n=1)
    assert suggestion(name, known) == (f'. Did you mean "{close[0]}"?' if close else "")


@pytest.mark.parametrize("rule", ["0 0 31 2 *", "0 0 30 FEB *", "59 23 31 4,6 *"])
def test_a_rule_that_means_never_is_first_offered_the_switch(rule):
    with pytest.raises(TriggerError) as refusal:
        Cron(rule)
    for message in (str(refusal.value), CliRunner().invoke(main, ["next", rule]).output):
        assert message.index("enabled=False") < message.index("monthly on last")


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("0 0 31 2 *", 'write "monthly on last"'),
        ("0 0 L * *", 'write "monthly on last"'),
        ("*/90 * * * *", 'write "every 90 minutes"'),
        ("@every 5m", 'write "every 5m"'),
        ("*/30 * * * * *", 'write "every 30 seconds"'),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", 'give "Asia/Tokyo" as time_zone or --time-zone'),
    ],
)
def test_the_command_line_advises_what_to_type_and_no_python_function(rule, advice):
    output = CliRunner().invoke(main, ["next", rule]).output
    assert advice in output
    assert not re.search(r"\w\(", output)


def test_storing_a_time_that_clocks_skip_logs_the_warning_of_check(queue):
    night = [Schedule(name, Cron("0 2 * * *", "Europe/Paris"), "h") for name in "abc"]
    (finding,) = check_schedules(night[:1], ["h"], datetime.now(UTC)).findings
    with capture_logs() as logs:
        queue.schedules.put(night[0])
        queue.schedules.put(Schedule("d", Cron("0 4 * * *", "Europe/Paris"), "h"))
        queue.schedules.sync("", night[1:])
    assert [(each["schedule"], each["count"], each["warning"]) for each in logs] == [
        ("a", 1, finding.message),
        ("b", 2, finding.message),
    ]


@pytest.mark.parametrize("page", ["README.md", "docs/start.md"])
def test_the_first_examples_use_a_time_of_day_that_always_exists(page):
    rules = re.findall(r'Cron\("(\d+ \d+) .*time_zone="(.*?)"', (REPOSITORY / page).read_text())
    year = datetime(2026, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)
    assert rules
    assert not any(Cron(f"{at} * * *", zone).skipped_times(*year) for at, zone in rules)
