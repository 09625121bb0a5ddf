from datetime import UTC, datetime

import pytest

from outpost.triggers import Cron, TriggerError


@pytest.mark.parametrize(
    ("canonical", "spellings"),
    [
        ("0 0 * * *", ["@daily", " @MIDNIGHT\n", "00\t00  * * *", "*/60 */24 1-31 jan-dec MON"]),
        ("0 0 1 1 *", ["@yearly", "@annually", "0\N{NO-BREAK SPACE}0 1 Jan *"]),
        ("*/15 * * * *", ["0,15,30,45 * * * *", "0/15 0-23 * * 0-7", "0-59/15 *,5 * * *"]),
        ("5-55/10 * * * *", ["5/10 * * * *"]),
        ("0 9 * * 0,5,6", ["0 9 * * fri-sun", "0 9 * * 5-7", "0 9 * * 6,5,SUN"]),
        ("0 9 * * 0", ["0 9 * * 7", "0 9 * * SUN-SUN", "0 9 * * 7-SUN"]),
        ("0 0 */2 * *", ["0 0 1-31/2 * *"]),
        ("0 0 1-31/2 * 1", ["0 0 1/2 * MON"]),
        ("0 0 13 * */7", ["0 0 13 * */7,SUN"]),
        ("0 0 */31,5,31 * 1", ["0 0 */30,5 * mon"]),
    ],
)
def test_spellings_of_one_rule_are_equal_and_stored_alike(canonical, spellings):
    for spelling in spellings:
        assert Cron(spelling).to_json()["expression"] == canonical
        assert Cron(spelling) == Cron(canonical)
        assert hash(Cron(spelling)) == hash(Cron(canonical))


def test_star_in_a_day_field_zone_and_mode_each_make_another_rule():
    rules = {
        Cron("0 0 */2 * MON"),
        Cron("0 0 1-31/2 * MON"),
        Cron("0 0 */2 * MON", "Europe/Paris"),
        Cron("0 0 */2 * MON", skipped_time="shift"),
    }
    assert len(rules) == 4


def test_expression_is_shown_as_written():
    assert str(Cron("0  9 * * MON-FRI")) == "0 9 * * MON-FRI"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("0 25 * * *", 'hour "25" is outside 0-23 in "0 25 * * *"'),
        ("0 0 0 * *", 'day of month "0" is outside 1-31'),
        ("0 0 * * 8", 'day of week "8" is outside 0-7'),
        ("*/90 * * * *", "every 90 minutes"),
        ("0 */36 * * *", "every 36 hours"),
        ("*/0 * * * *", "step of 0"),
        ("0 22-2 * * *", 'write "22-23,0-2"'),
        ("0 0 * * SAT-MON", 'write "6,0-1"'),
        ("0 0 * * ?", 'write "*"'),
        ("0 0 L * *", "monthly on last"),
        ("0 0 * * 5L", '"L"'),
        ("0 0 15W * *", '"W"'),
        ("0 0 * * 1#2", '"#"'),
        ("H * * * *", "fixed value"),
        ("R * * * *", "replicas would disagree"),
        ("@reboot", "one-off job"),
        ("@every 5m", 'parse_trigger("every 5m")'),
        ("@fortnightly", "@hourly, @daily"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", 'time_zone="Asia/Tokyo"'),
        ("0 0 10 * * MON", "no seconds"),
        ("", "there are 0 fields"),
        ("1,,2 * * * *", "extra comma"),
        ("0 0 * MON *", "JAN-DEC"),
        ("0 0 31 2,4 *", "never occurs"),
        ("1," * 500_000 + "1 * * * *", "the limit is 1,000"),
        (None, "must be text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusal_names_the_cause_or_the_remedy(expression, message):
    with pytest.raises(TriggerError) as raised:
        Cron(expression)
    assert message in str(raised.value)


def test_unknown_skipped_time_is_refused():
    with pytest.raises(TriggerError, match='"skip" or "shift"'):
        Cron("@daily", skipped_time="later")


def test_skipped_times_lists_what_spring_forward_drops():
    year = datetime(2026, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)
    skipped = Cron("30 2 * * *", "Europe/Paris").skipped_times(*year)
    assert [wall.isoformat() for wall in skipped] == ["2026-03-29T02:30:00"]
    assert Cron("30 2 * * 1-5", "Europe/Paris").skipped_times(*year) == []
    assert Cron("30 2 * * *", "Europe/Paris", "shift").skipped_times(*year) == []


def test_parsing_leaves_nothing_in_croniters_unbounded_cache():
    from croniter.croniter import EXPRESSIONS

    before = len(EXPRESSIONS)
    Cron("3,14,15,9,26 * * * *")
    assert len(EXPRESSIONS) == before


@pytest.mark.parametrize(
    ("expression", "english"),
    [
        ("* * * * *", "Every minute"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("5/10 * * * *", "Every 10 minutes from 00:05 to 23:55"),
        ("*/25 * * * *", "At minutes 0, 25 and 50 of every hour"),
        ("@hourly", "Every hour"),
        ("20 * * * *", "At minute 20 of every hour"),
        ("0 */2 * * *", "Every 2 hours from 00:00 to 22:00"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes from 09:00 to 17:45 on weekdays"),
        ("0,10 1,5,8-10 * * *", "At minutes 0 and 10 of hours 1, 5 and 8 to 10"),
        ("0 9,18 * * *", "At 09:00 and 18:00 every day"),
        ("0 9 * * 0,6", "At 09:00 on Saturdays and Sundays"),
        ("0 9 * 6-8 *", "At 09:00 every day in June, July and August"),
        ("0 9 1,2,3,11,22 * *", "At 09:00 on the 1st to 3rd, 11th and 22nd of every month"),
        ("0 9 1 JAN,JUL *", "At 09:00 on the 1st of January and July"),
        ("0 9 1 * MON", "At 09:00 on the 1st of every month, and also on Mondays"),
        ("0 9 1 3 MON", "At 09:00 on the 1st of March, and also on Mondays in March"),
        ("0 0 30 2 MON", "At 00:00 on Mondays in February"),
        ("0 0 1-31 * MON", "At 00:00 every day"),
        ("0 0 29 2 */7", "At 00:00 on the 29th of February, but only when that is a Sunday"),
        (
            "0 0 */2 * 1,3",
            "At 00:00 on each odd-numbered day of every month, "
            "but only when that is a Monday or Wednesday",
        ),
    ],
)
def test_description_says_what_the_rule_does(expression, english):
    assert Cron(expression, "Asia/Tokyo").describe() == f"{english} (Asia/Tokyo)"
