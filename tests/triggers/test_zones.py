import pytest

from outpost.triggers import Cron, TriggerError, load_zone


@pytest.mark.parametrize("name", ["UTC", "Etc/GMT+5", "America/Argentina/Buenos_Aires"])
def test_zone_is_found_in_any_letter_case(name):
    assert load_zone(name).key == load_zone(f" {name.lower()} ").key == name
    assert Cron("@daily", name.upper()) == Cron("@daily", name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Europe/Pariss", 'did you mean "Europe/Paris"'),
        ("New York", 'did you mean "America/New_York"'),
        ("UTC+2", "use a tz database name"),
        ("localtime", "depends on the host"),
        ("posixrules", "depends on the host"),
        ("right/UTC", "unknown"),
        ("/usr/share/zoneinfo/UTC", "unknown"),
        ("../zoneinfo/UTC", "unknown"),
        ("zone.tab", "unknown"),
        ("Europe", "unknown"),
        ("UTC/Paris", "unknown"),
        ("", "unknown"),
        ("UTC\0", "unknown"),
        ("A" * 5000, "the limit is"),
        (None, "must be text"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_name_that_is_not_a_zone_is_refused(name, message):
    with pytest.raises(TriggerError, match=message):
        load_zone(name)


def test_an_abbreviation_gets_no_near_name_that_is_hours_off():
    with pytest.raises(TriggerError, match="use a tz database name"):
        load_zone("CEST")
