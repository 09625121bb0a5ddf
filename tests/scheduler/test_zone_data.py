"""Replicas whose tz databases differ."""

import json
import struct
import subprocess
import sys

import pytest

from outpost import Cron, Schedule
from outpost.store import survey
from tests.support.engine import Replica, at, outcomes, queued_times

ZONE = "Asia/Almaty"  # +06 in the package's data or +05 in later releases, but never +01

# A replica that stays alive between the times that it is given, one to a line.
REPLICA = """
import sys
import outpost
from tests.support.engine import Replica

schedule = outpost.Schedule("s", outpost.parse_trigger(sys.argv[2], sys.argv[3]), "h")
replica = Replica(outpost.connect(sys.argv[1], log_level="error").store, [schedule], "00:00:30")
print("started", flush=True)
for line in sys.stdin:
    replica.to(line.strip())
    print("done", flush=True)
"""


def tz_database(folder, version, hours, posix_rule=None):
    """A system database with one zone."""
    header = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 4)
    block = header + struct.pack(">lBB", hours * 3600, 0, 0) + b"TST\0"
    (folder / ZONE).parent.mkdir(parents=True)
    (folder / ZONE).write_bytes(block * 2 + f"\n{posix_rule or f'TST{-hours}'}\n".encode())
    if version:
        (folder / "tzdata.zi").write_text(f"# version {version}\n")
    return str(folder)


@pytest.fixture
def replica_at(tmp_path, redis_server, monkeypatch, request):
    """Starts a replica for which the zone is so many hours ahead of UTC."""
    processes = []

    def start(hours, rule, posix_rule=None):
        folder = tmp_path / str(len(processes))
        monkeypatch.setenv("PYTHONTZPATH", tz_database(folder, "2099a", hours, posix_rule))
        command = [sys.executable, "-c", REPLICA, redis_server.url, rule, ZONE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(process := subprocess.Popen(command, cwd=request.config.rootpath, **pipes))
        assert "started\n" in iter(process.stdout.readline, "")

        def to(*times):
            for time in times:
                print(time, file=process.stdin, flush=True)
                assert "done\n" in iter(process.stdout.readline, "")

        return to

    yield start
    for process in processes:
        process.communicate()


def test_a_daily_slot_runs_once_and_is_not_overdue_for_the_later_replica(replica_at, store):
    replicas = [replica_at(hours, "0 9 * * *") for hours in (5, 6)]
    for time in ("03:00", "04:00", "2041-03-06T03:00", "2041-03-06T04:00"):
        for to in replicas:
            to(time)
    assert outcomes(store, "s") == [("03:00:00", "queued")] * 2
    assert [*survey.settled(store, ["s"])] == [at("2041-03-06T04:00").timestamp() * 1000]


def test_each_local_time_runs_once_when_the_instants_of_two_of_them_coincide(replica_at, store):
    replicas = [replica_at(hours, "0 9,10 * * *") for hours in (5, 6)]
    for time in ("03:00", "04:00", "05:00"):
        for to in replicas:
            to(time)
    assert queued_times(store) == ["03:00:00", "04:00:00"]


def test_a_slot_that_ran_by_the_other_data_is_not_recorded_as_missed(replica_at, store):
    early, late = (replica_at(hours, "daily at 09:00") for hours in (6, 5))
    early("03:00")
    late("2041-03-07T04:00")
    assert outcomes(store, "s") == [
        ("03:00:00", "queued"),
        ("04:00:00", "missed"),
        ("04:00:00", "queued"),
    ]


@pytest.mark.parametrize("hours", [1, 2])
def test_a_time_that_one_replica_sees_clocks_jump_over_runs_once(replica_at, store, hours):
    replicas = [
        replica_at(1, "daily at 02:30", "TST-1TDT,J64/2,J300"),
        replica_at(hours, "daily at 02:30"),
    ]
    for time in ("00:30:00", "01:00", "01:30"):
        for to in replicas:
            to(time)
    assert len(queued_times(store)) == 1


def test_a_schedule_that_moves_west_runs_at_the_same_local_time_again(store):
    for zone, start, slot in (("Asia/Tokyo", "00:00", "01:00"), ("Asia/Dubai", "02:00", "06:00")):
        Replica(store, [Schedule("s", Cron("0 10 * * *", zone), "h")], start).to(slot)
    assert queued_times(store) == ["01:00:00", "06:00:00"]


@pytest.mark.parametrize(("version", "is_used"), [("2099a", True), ("2019c", False), ("", False)])
def test_the_newer_of_the_systems_data_and_the_packages_is_used(project, version, is_used):
    system = tz_database(project.folder / "zoneinfo", version, 1)
    after = ("--after", "2020-01-01T00:00Z")
    shown = project.run("next", "0 9 * * *", "--time-zone", ZONE, *after, PYTHONTZPATH=system)
    assert shown.stdout.startswith("2020-01-01T08:00" if is_used else "2020-01-01T03:00")


def test_a_slot_in_a_zone_from_the_package_can_be_pickled(project):
    program = (
        "import copy, datetime, pickle, outpost\n"
        f"zone = outpost.Cron('@daily', '{ZONE}').zone\n"
        "slot = datetime.datetime(2020, 1, 1, tzinfo=zone)\n"
        "print(pickle.loads(pickle.dumps(copy.deepcopy(slot))), zone)"
    )
    system = tz_database(project.folder / "zoneinfo", "2019c", 1)
    process = project.spawn([sys.executable, "-c", program], PYTHONTZPATH=system)
    assert (process.wait(), process.output) == (0, f"2020-01-01 00:00:00+06:00 {ZONE}\n")


def test_the_dashboard_shows_times_by_the_data_that_schedules_use(project):
    program = (
        "import datetime, outpost.web.wording as wording\n"
        f"print(wording.local_time(datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), '{ZONE}'))"
    )
    system = tz_database(project.folder / "zoneinfo", "2019c", 1)
    process = project.spawn([sys.executable, "-c", program], PYTHONTZPATH=system)
    assert (process.wait(), process.output) == (0, "Wed 1 Jan 2020, 06:00:00 +06\n")


def test_doctor_names_the_replicas_whose_data_differs(project):
    def finding():
        findings = json.loads(project.run("doctor", "--json").stdout)["findings"]
        return next(each for each in findings if each["subject"] == "Time zones")

    project.start("scheduler").await_event("scheduler_started")
    assert finding()["level"] == "ok"
    system = tz_database(project.folder / "zoneinfo", "2099a", 1)
    other = project.start("scheduler", PYTHONTZPATH=system).await_event("scheduler_started")
    differing = finding()
    assert differing["level"] == "warning"
    assert f"2099a on {other['replica']}" in differing["message"]
