"""Holds the evidence against the promises. It uses none of outpost's own logic."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.chaos.losses import TOKEN
from tests.chaos.timetable import GUARDED, TASKS

# Seconds that a thawed process may take to move, and a replica to find Redis again.
_WAKING = 6

RULES = {
    "published twice": "slots published twice",
    "no outcome": "slots without an outcome",
    "two outcomes": "slots with more than one outcome",
    "false outcome": "outcomes that the evidence contradicts",
    "repeated": "tasks or jobs run again after Redis accepted their result",
    "fence": "results accepted from two executions",
    "overlap": "breaches of an overlap policy",
    "orphan": "orphan processes",
    "crash": "processes that crashed or hung",
    "stalled": "schedules that never ran",
}


@dataclass
class Findings:
    violations: dict = field(default_factory=lambda: defaultdict(list))  # by rule
    lost: Counter = field(default_factory=Counter)  # consequences of writes that Redis lost
    outcomes: Counter = field(default_factory=Counter)
    zombies: int = 0  # executions that a frozen worker began on waking, and that were refused
    slots: int = 0
    unexplained: int = 0  # missed outside any outage, as on a machine that is too busy

    def breach(self, rule, detail, lost=False):
        if lost:
            self.lost[RULES[rule]] += 1
        else:
            self.violations[rule].append(detail)


def check(evidence):
    findings = Findings()
    for rule, detail in evidence.problems:
        findings.breach(rule, detail)
    for job, times in evidence.published.items():
        if times > 1:
            lost = evidence.losses.publications[job] >= times - 1
            findings.breach("published twice", f"{job}, {times} times", lost)
    for job, times in evidence.finished.items():
        if times > 1:
            lost = evidence.losses.endings[job] >= times - 1
            findings.breach("fence", f"{job} succeeded {times} times", lost)
    for row in evidence.timetable:
        _check_schedule(evidence, findings, row)
    return findings


def _check_schedule(evidence, findings, row):
    by_slot, in_turn = defaultdict(list), []
    for entry in evidence.histories[row.name]:
        slots = row.slots(entry.slot.timestamp(), entry.last_slot.timestamp())
        if len(slots) != entry.count:
            findings.breach("false outcome", f"{len(slots)} slots were due in {entry}")
        for slot in slots if entry.ended else ():
            by_slot[slot].append(entry)

    due = row.slots(evidence.first, evidence.last)
    for slot in sorted({*due, *by_slot}):
        findings.slots += 1
        job, entries = row.job_id(slot), by_slot[slot]
        if len(entries) != 1:
            findings.breach("two outcomes" if entries else "no outcome", f"{job}: {entries}")
        if not entries:
            continue
        entry, executions = entries[0], evidence.executions.get(job, [])
        findings.outcomes[entry.status] += 1
        if entry.status == "missed":
            outages = evidence.outages
            findings.unexplained += not any(a - row.period < slot < b + _WAKING for a, b in outages)
        accepted = {e.token: at for e in executions if (at := evidence.accepted.get(e.token))}
        for token in TOKEN.findall(json.dumps(entry.result)):
            accepted[token] = entry.finished_at.timestamp()
        _check_outcome(evidence, findings, row, job, entry, accepted)
        _check_repeats(evidence, findings, job, accepted)
        if row.kind in GUARDED:
            in_turn += [(job, e) for e in executions if e.token in accepted and e.end]

    for (_, earlier), (job, later) in pairwise(in_turn):
        if later.start < earlier.end:
            findings.breach("overlap", f"{job} started before the job before it had ended")
    if len(due) > 10 and not any(row.job_id(slot) in evidence.executions for slot in due):
        findings.breach("stalled", row.name)


def _check_outcome(evidence, findings, row, job, entry, accepted):
    executions, error = evidence.executions.get(job, []), entry.error or ""
    if entry.job_id is None:
        if executions or evidence.published[job]:
            lost = job in evidence.losses.publications
            findings.breach("false outcome", f"{job} was published, yet is {entry.status}", lost)
        true = entry.status != "skipped" or row.kind == "skip"
    elif entry.status == "success":
        done = {e.task for e in executions if e.end and e.token in accepted}
        true = done == TASKS.get(row.kind, {"handler"})
    elif entry.status == "failed" and error.startswith("WorkerLost"):
        true = entry.attempts >= 3
    elif entry.status == "failed":
        true = row.kind == "failing" and executions and "planned failure" in error
    else:
        true = entry.status == "cancelled" and row.kind == "replace"
    if not true:
        findings.breach("false outcome", f"{job}: {entry} after {executions}")


def _check_repeats(evidence, findings, job, accepted):
    losses, by_task = evidence.losses, defaultdict(list)
    for execution in evidence.executions.get(job, []):
        by_task[execution.task].append(execution)
    for task, executions in by_task.items():
        gone = losses.results if task == "handler" else losses.checkpoints
        winners = [each.token for each in executions if each.token in accepted]
        if len(winners) > 1:
            lost = sum(token not in gone for token in winners) <= 1
            findings.breach("fence", f"{job}, {task}: {winners}", lost)
        for winner in winners:
            for again in executions:
                if again.token == winner or again.start <= accepted[winner]:
                    continue
                if again.token not in accepted and _was_frozen(evidence, again, accepted[winner]):
                    findings.zombies += 1
                else:
                    # Or the repeat was the old master's doing, and so was never accepted for good.
                    stale = job in losses.leased and (
                        again.token in gone or again.token not in accepted
                    )
                    findings.breach("repeated", f"{job}: {again}", winner in gone or stale)


def _was_frozen(evidence, execution, accepted_at):
    """Whether its process already had this job in hand when a freeze began."""
    return any(
        source == execution.source
        and execution.before < began < accepted_at
        and execution.start < ended + _WAKING
        for source, began, ended in evidence.freezes
    )
