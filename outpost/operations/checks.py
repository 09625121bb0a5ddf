"""What can be found wrong with schedules before they are deployed. Needs no Redis."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib import import_module

from outpost.model.definition import code_only_fields
from outpost.model.instants import iso, to_ms
from outpost.model.names import check_text, suggestion
from outpost.model.rq_call import RqCall
from outpost.model.schedule import Schedule
from outpost.model.tracebacks import summary
from outpost.model.values import MAX_INPUT, canonical, encode
from outpost.operations import services
from outpost.operations.detail import next_slots
from outpost.operations.findings import Finding, Level
from outpost.operations.skipped_times import skipped_times_warning

_SHOWN = 3
_SAMPLED = 24

_Answers = dict[tuple[str, datetime], str]
_Problems = Iterator[tuple[Level, str]]


@dataclass(frozen=True, slots=True)
class Checked:
    name: str
    when: str
    time_zone: str
    handler: str
    queue: str
    next_slots: tuple[datetime, ...]


@dataclass(frozen=True, slots=True)
class CheckReport:
    ok: bool
    schedules: tuple[Checked, ...]
    findings: tuple[Finding, ...]


def check_schedules(
    schedules: Sequence[Schedule], handlers: Collection[str], now: datetime
) -> CheckReport:
    following = cache(lambda trigger, count: next_slots(trigger, now, count))

    def upcoming(schedule: Schedule) -> list[datetime]:
        sampled = schedule.run_id is not None or callable(schedule.input)
        return following(schedule.slots, _SAMPLED if sampled else _SHOWN)

    first: dict[str, _Answers] = {}
    for schedule in schedules:
        with suppress(Exception):  # reported when it is asked again
            first[schedule.name] = _answers(schedule, upcoming(schedule))
    if any({"run_id", "input"} & {*code_only_fields(each)} for each in schedules):
        # Into the next second, to catch a function that reads the clock only that finely.
        time.sleep(1 - time.time() % 1)
    ours = {each.queue for each in schedules if isinstance(each.handler, str)}
    checked, findings = [], []
    for schedule in schedules:
        name, slots, handler = schedule.name, upcoming(schedule), schedule.handler
        problems = (
            *_check_handler(schedule, handlers),
            *_check_rq_call(schedule, ours),
            *_check_functions(schedule, slots, first.get(name)),
            *_check_slots(schedule, slots, now),
            *_check_alerts(schedule),
        )
        findings += [Finding(level, name, message) for level, message in problems]
        runs = handler if isinstance(handler, str) else handler.function
        when, zone = schedule.slots.describe(), schedule.when.time_zone
        checked.append(Checked(name, when, zone, runs, schedule.queue, tuple(slots[:_SHOWN])))
    ok = all(each.level != "error" for each in findings)
    return CheckReport(ok, tuple(checked), tuple(findings))


def _check_handler(schedule: Schedule, handlers: Collection[str]) -> _Problems:
    if isinstance(name := schedule.handler, str) and name not in handlers:
        hint = suggestion(name, handlers) or (
            ". Put @handler above its function, and name the module that declares it, too"
        )
        yield "error", f'there is no handler "{name}"{hint}'


def _check_rq_call(schedule: Schedule, handlers_queues: Collection[str]) -> _Problems:
    if not isinstance(call := schedule.handler, RqCall):
        return
    if schedule.queue in handlers_queues:
        yield "error", (
            f'its RqCall shares the queue "{schedule.queue}" with handlers, and no worker runs '
            "both. Give it another queue="
        )
    path, _, name = call.function.rpartition(".")
    try:
        module = import_module(path)
    except (Exception, SystemExit):  # only the workers need to have it
        return
    if not hasattr(module, name):
        yield "warning", f'"{path}" has no function "{name}" here{suggestion(name, dir(module))}'


def _check_functions(
    schedule: Schedule, slots: list[datetime], first: _Answers | None
) -> _Problems:
    try:
        second = _answers(schedule, slots)
    except Exception as error:
        yield "error", f"run_id or input fails: {summary(error)}"
        return
    differing = {
        key[0]: key[1] for key in reversed(second) if (first or {}).get(key) != second[key]
    }
    for field, slot in differing.items():
        yield "error", (
            f"{field} gave two answers for the slot {iso(to_ms(slot))}, so replicas would "
            "disagree. Compute it from the slot alone, not from the clock or at random"
        )
    run_ids = Counter(text for (field, _), text in second.items() if field == "run_id")
    for run_id, count in run_ids.most_common(1):
        if count > 1:
            yield "warning", (
                f'{count} of the next {len(slots)} slots have the run id "{run_id}". '
                "Once a workflow has finished that run, the jobs of the others are skipped"
            )


def _answers(schedule: Schedule, slots: list[datetime]) -> _Answers:
    answers: _Answers = {}
    run_id, value = schedule.run_id, schedule.input
    for slot in slots:
        local = slot.astimezone(schedule.when.zone)
        if run_id is not None:
            text = run_id(local) if callable(run_id) else run_id
            answers["run_id", slot] = check_text(text, "run_id")
        if callable(value):
            answers["input", slot] = canonical(encode(value(local), "input", MAX_INPUT))
    return answers


def _check_slots(schedule: Schedule, slots: list[datetime], now: datetime) -> _Problems:
    if not slots:
        yield "warning", "it has no slot to come"
    if warning := skipped_times_warning(schedule.slots, now):
        yield "warning", warning


def _check_alerts(schedule: Schedule) -> _Problems:
    for number, url in enumerate(schedule.alerts, 1):
        if problem := _unreadable(url):
            yield "error", f"alert URL {number}: {problem}"


@cache
def _unreadable(url: str) -> str:
    try:
        services.open_service(url)
    except services.Undelivered as error:
        return str(error)
    return ""
