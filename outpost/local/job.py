"""The definition of a local job, and the checks it passes at creation and before each run."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from outpost.local.blueprints import find_blueprint
from outpost.local.codex import LONGEST_PROMPT, check_setting
from outpost.local.confinement import check_cwd
from outpost.local.credentials import guard
from outpost.local.outputs import new_job_id
from outpost.local.scripts import Script, check_script
from outpost.local.timing import parse_schedule, parse_timeout, zone_name
from outpost.model.errors import InvalidInput
from outpost.model.instants import aware, iso, to_ms
from outpost.model.names import LOCAL_PREFIX
from outpost.triggers import Once, Trigger

SCRIPT_TIMEOUT = 60.0
CODEX_TIMEOUT = 600.0

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,121}")


@dataclass(frozen=True)
class LocalJob:
    id: str
    name: str
    schedule: str  # As it was typed; `trigger` is what it meant at creation.
    trigger: Trigger
    created_at: datetime
    prompt: str | None = None
    script: str | None = None
    cwd: str | None = None
    model: str | None = None
    effort: str | None = None
    inherit_user_config: bool = False
    timeout: float | None = None
    repeat: int | None = None
    blueprint: str | None = None

    @property
    def schedule_name(self) -> str:
        return LOCAL_PREFIX + self.name

    @property
    def kind(self) -> str:
        return "+".join(["script"] * bool(self.script) + ["codex"] * bool(self.prompt))

    @property
    def script_timeout(self) -> float:
        return self.timeout or SCRIPT_TIMEOUT

    @property
    def codex_timeout(self) -> float:
        return self.timeout or CODEX_TIMEOUT

    @property
    def longest_run(self) -> float:
        return bool(self.script) * self.script_timeout + bool(self.prompt) * self.codex_timeout

    def check(self, script_root: Path) -> Script | None:
        """Apply every safety rule to the files as they are now."""
        if self.prompt is not None:
            if not self.prompt.strip() or "\0" in self.prompt:
                raise InvalidInput("prompt is empty or holds a NUL: say what Codex should do")
            if (size := len(self.prompt.encode(errors="backslashreplace"))) > LONGEST_PROMPT:
                raise InvalidInput(
                    f"prompt has {size:,} bytes and the limit is {LONGEST_PROMPT:,}: "
                    "put the rest in a file under cwd, and refer to it"
                )
            guard("prompt", self.prompt)
        for field, value in (("model", self.model), ("effort", self.effort)):
            if value is not None:
                guard(field, value[:200])
                check_setting(field, value)
        if self.cwd is not None:
            check_cwd(self.cwd)
        return None if self.script is None else check_script(script_root, self.script)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.name,
            "kind": self.kind,
            "schedule": self.schedule,
            "description": self.trigger.describe(),
            "timeZone": self.trigger.time_zone,
            "createdAt": iso(to_ms(self.created_at)),
            "script": self.script,
            "prompt": self.prompt,
            "cwd": self.cwd,
            "model": self.model,
            "effort": self.effort,
            "inheritUserConfig": self.inherit_user_config,
            "timeout": self.timeout,
            "repeat": self.repeat,
            "blueprint": self.blueprint,
        }

    def to_input(self) -> dict[str, Any]:
        """What the stored schedule carries beside its name and trigger."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        del values["name"], values["trigger"]
        return values | {"created_at": self.created_at.isoformat()}

    @classmethod
    def from_input(cls, name: str, trigger: Trigger, values: Mapping[str, Any]) -> "LocalJob":
        created_at = datetime.fromisoformat(values["created_at"])
        if not re.fullmatch("[0-9a-f]{12}", values["id"]):
            raise ValueError("its id is not 12 hexadecimal digits")
        return cls(name=name, trigger=trigger, **{**values, "created_at": created_at})


def define_job(
    script_root: Path,
    now: datetime,
    *,
    schedule: str | None = None,
    name: str | None = None,
    prompt: str | None = None,
    script: str | os.PathLike[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    model: str | None = None,
    effort: str | None = None,
    inherit_user_config: bool = False,
    timeout: float | timedelta | str | None = None,
    repeat: int | None = None,
    time_zone: str | None = None,
    blueprint: str | None = None,
    slots: Mapping[str, str] | None = None,
) -> LocalJob:
    """A new job that passes every check. Nothing is written."""
    texts = {"name": name, "prompt": prompt, "model": model, "effort": effort}
    for field, value in texts.items():
        if not isinstance(value, str | None):
            raise InvalidInput(f"{field} must be text, not {type(value).__name__}")
    if name is not None and not _NAME.fullmatch(name):
        raise InvalidInput(
            f"name {name!r:.140} is invalid: use up to 122 letters, digits, dots, dashes and "
            'underscores, starting with a letter or digit, such as "nightly-backup"'
        )
    zone = zone_name(time_zone)
    if blueprint is not None:
        filled = find_blueprint(blueprint).fill(slots or {}, zone, now)
        overridden = {"prompt": prompt, "schedule": schedule, "cwd": filled.cwd and cwd}
        for field in filter(overridden.get, overridden):
            raise InvalidInput(
                f"blueprint {blueprint} sets the {field} from its slots: leave --{field} out"
            )
        schedule, prompt, cwd = filled.schedule, filled.prompt, filled.cwd or cwd
    elif slots:
        raise InvalidInput("slots fill in a blueprint: add --blueprint, or leave --slot out")
    if prompt is None and script is None:
        raise InvalidInput("a job needs something to run: give --script, --prompt or --blueprint")
    if prompt is None and (model is not None or effort is not None or inherit_user_config):
        raise InvalidInput(
            "model, effort and inherit-user-config apply to Codex: add --prompt, or leave them out"
        )
    trigger = parse_schedule(schedule or "", zone, now)
    if repeat is not None and (type(repeat) is not int or repeat < 1):
        raise InvalidInput(f"repeat {repeat!r} is not a whole number of 1 or more")
    if first := trigger.at if isinstance(trigger, Once) else trigger.next(now):
        aware(first, "schedule")  # Refuses a year that Redis cannot hold.
    if isinstance(trigger, Once) and (repeat or 1) > 1:
        raise InvalidInput(
            f'schedule "{schedule}" fires once, so it cannot repeat {repeat} times: '
            'write one that recurs, such as "every 30m"'
        )
    job_id = new_job_id()
    job = LocalJob(
        id=job_id,
        name=name or job_id,
        schedule=" ".join(str(schedule).split()),
        trigger=trigger,
        created_at=now,
        prompt=prompt,
        script=None if script is None else os.fspath(script),
        cwd=None if cwd is None else check_cwd(cwd),
        model=model,
        effort=effort,
        inherit_user_config=bool(inherit_user_config),
        timeout=None if timeout is None else parse_timeout(timeout),
        repeat=repeat,
        blueprint=blueprint,
    )
    job.check(script_root)
    for field in ("prompt", "script", "cwd"):
        if re.search("[\ud800-\udfff]", getattr(job, field) or ""):
            raise InvalidInput(f"{field} holds bytes that are not UTF-8: convert or rename it")
    return job
