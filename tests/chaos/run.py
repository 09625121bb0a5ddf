"""One chaos run: start everything, inflict faults, let it drain, and gather the evidence."""

import json
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

import outpost
from outpost.store import history
from tests.chaos import faults
from tests.chaos.checker import RULES, Findings, check
from tests.chaos.evidence import Evidence
from tests.chaos.fleet import Fleet
from tests.chaos.redis_group import RedisGroup
from tests.chaos.timetable import timetable
from tests.support.project import is_running
from tests.support.waiting import eventually

# Markers go soon after their jobs, so that the cursor has to do its part of the dedup.
_SETTINGS = {"lease": faults.LEASE, "grace": 2, "concurrency": 4, "keep_successful": 3}


class Report(NamedTuple):
    findings: Findings
    evidence: Evidence
    struck: list

    def __str__(self):
        findings, evidence, losses = self.findings, self.evidence, self.evidence.losses
        lines = [
            f"{evidence.last - evidence.first:.0f} s, {findings.slots:,} slots, "
            f"{len(self.struck)} faults, "
            f"{sum(map(len, evidence.executions.values())):,} executions, "
            f"{len(evidence.spawned):,} subprocesses",
            f"Faults: {_counts(Counter(fault.name for fault in self.struck))}",
            f"Outcomes: {_counts(findings.outcomes)}",
            f"Missed while Redis and a scheduler were both up: {findings.unexplained:,}",
            f"Leases: {evidence.events['lease_expired']} reaped, {evidence.events['lease_lost']} "
            f"holders refused, {findings.zombies} executions begun by a waking worker and refused",
            f"Lost by Redis in failovers: {losses.publications.total()} publications, "
            f"{len(losses.checkpoints)} checkpoints, {losses.endings.total()} endings",
            f"Because of those: {_counts(findings.lost)}",
            "Violations:",
        ]
        for rule, description in RULES.items():
            found = findings.violations.get(rule, [])
            lines += [f"{len(found):6} {description}", *(f"         {each}" for each in found[:5])]
        return "\n".join(lines)


class Run:
    """`alter` is given the folder of the package's private copy before anything starts."""

    def __init__(self, folder, rate=100, alter=None):
        self.folder = folder
        self.timetable = timetable(rate)
        self.redis = RedisGroup(folder / "redis")
        self.fleet = Fleet(folder / "project", self.redis.url, "application.py", **_SETTINGS)
        self.fleet.project.write("timetable.json", json.dumps(self.timetable))
        if alter:
            alter(self.fleet.package)

    def go(self, seconds, seed, lanes=faults.LANES, patience=120):
        with self.redis, self.fleet, outpost.connect(self.redis.url) as queue:
            for role in ("worker", "scheduler"):
                self.fleet.fill(role, faults.REPLICAS)
            first = time.time()
            struck = faults.inflict(self, lanes, seconds, seed)
            evidence = Evidence(self.timetable, first, time.time(), losses=self.redis.losses)
            evidence.outages = [(f.began, f.ended) for f in struck if f.stops_publishing]
            self._drain(queue.store, evidence.last, patience)
            for name, _, _ in self.timetable:
                flying = history.in_flight(queue.store, name)
                evidence.histories[name] = [*flying, *history.ended(queue.store, name)]
            self._read_files(evidence)
        return Report(check(evidence), evidence, struck)

    def _drain(self, store, last, patience):
        """What has not settled in time is left for the checker to find."""

        def offered(row):
            newest = [*history.in_flight(store, row.name), next(history.ended(store, row.name), 0)]
            return any(each and each.last_slot.timestamp() > last - row.period for each in newest)

        stages = {
            "scheduler": offered,
            "worker": lambda row: not history.in_flight(store, row.name),
        }
        for role, settled in stages.items():
            self.fleet.fill(role, faults.REPLICAS)
            with suppress(AssertionError):
                for row in self.timetable:
                    eventually(lambda: settled(row), patience)  # noqa: B023
            for member in [*self.fleet.members[role]]:
                self.fleet.stop(member)

    def _read_files(self, evidence):
        evidence.freezes = self.fleet.freezes
        evidence.problems += self.fleet.problems
        for member in self.fleet.project.processes:
            evidence.read_notes(member.evidence)
            evidence.read_log(member.log)
        for pid, born in evidence.spawned:
            with suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(pid)).create_time() == born and is_running(process):
                    self.fleet.descendants.add(process)
                    evidence.problems.append(("orphan", f"{process}, started by a handler"))


def _counts(counts):
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items())) or "none"
