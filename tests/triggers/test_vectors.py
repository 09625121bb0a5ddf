import csv
from datetime import UTC, datetime
from pathlib import Path

import pytest

from outpost.triggers import Cron, TriggerError, trigger_from_json

with Path(__file__).with_name("cron.tsv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file, delimiter="\t"))


def rows(*calls):
    return [pytest.param(row, id=row["why"]) for row in ROWS if row["call"] in calls]


@pytest.mark.parametrize("row", rows("next", "previous"))
def test_slot_matches_the_vector_also_after_storage(row):
    written = Cron(row["expression"], row["time_zone"])
    for trigger in (written, trigger_from_json(written.to_json())):
        slot = getattr(trigger, row["call"])(datetime.fromisoformat(row["at"]))
        assert slot == datetime.fromisoformat(row["expected"])
        assert slot.tzinfo is UTC


@pytest.mark.parametrize("row", rows("create"))
def test_invalid_rule_is_refused_at_construction(row):
    with pytest.raises(TriggerError):
        Cron(row["expression"], row["time_zone"])
