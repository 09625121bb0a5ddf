"""What a run left behind: the handlers' notes, the processes' logs and the histories."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.losses import Losses

_PLANNED_ERRORS = ("job_failed", "publication_failed")


@dataclass(slots=True)
class Execution:
    token: str
    task: str
    source: str  # the evidence file of its worker
    start: float
    before: float = 0.0  # when its process began the delivery before this one
    end: float | None = None


@dataclass
class Evidence:
    timetable: list
    first: float
    last: float
    histories: dict = field(default_factory=dict)
    losses: Losses = field(default_factory=Losses)
    freezes: list = field(default_factory=list)
    outages: list = field(default_factory=list)  # when Redis or every scheduler was struck
    problems: list = field(default_factory=list)
    executions: dict = field(default_factory=lambda: defaultdict(list))  # by job id
    accepted: dict = field(default_factory=dict)  # when each token was first seen to be
    published: Counter = field(default_factory=Counter)  # log lines by job id
    finished: Counter = field(default_factory=Counter)
    events: Counter = field(default_factory=Counter)
    spawned: list = field(default_factory=list)

    def read_notes(self, path):
        deliveries, running = defaultdict(lambda: (0.0, 0.0)), {}
        for line in read_lines(path):
            kind, at, token = line["kind"], line["at"], line.get("token")
            if kind == "delivery":
                deliveries[line["pid"]] = deliveries[line["pid"]][1], at
            elif kind == "start":
                before = deliveries[line["pid"]][0]
                running[token] = Execution(token, line["task"], path.name, at, before)
                self.executions[line["job"]].append(running[token])
            elif kind == "end":
                running.pop(token).end = at
            elif kind == "accepted":
                self.accepted[token] = min(at, self.accepted.get(token, at))
            elif kind == "spawned":
                self.spawned.append((line["child"], line["born"]))

    def read_log(self, path):
        for line in read_lines(path):
            event = line["event"]
            self.events[event] += 1
            if event == "slot_published":
                self.published[line["job_id"]] += 1
            elif event == "job_finished" and line["status"] == "success":
                self.finished[line["job_id"]] += 1
            elif line["level"] == "error" and event not in (*_PLANNED_ERRORS, "child_died"):
                self.problems.append(("crash", f"{path.name}: {line}"))


def read_lines(path):
    """The JSON lines of a file that may be growing, or have been cut short by a kill."""
    with path.open() as file:
        return [json.loads(line) for line in file if line[:2] == '{"' and line[-2:] == "}\n"]
