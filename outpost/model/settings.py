"""Settings, from flags, then OUTPOST_* variables, then [tool.outpost] in pyproject.toml."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from outpost.model.errors import InvalidInput
from outpost.model.names import check_name
from outpost.model.passwords import hide_passwords

_DAY = 86_400.0
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": _DAY}
_SECRETS = {"redis_url", "admin_token", "read_token"}


def _number(value: object) -> object:
    # NaN passes every bound.
    if isinstance(value, bool) or str(value).lower().lstrip("+-") == "nan":
        raise ValueError("it must be a number")
    return value


def _seconds(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return _number(value)
    if match := re.fullmatch(r"(-?[0-9]*\.?[0-9]+) *(ms|[smhd])?", value):
        return float(match[1]) * _UNITS[match[2] or "s"]
    raise ValueError("it must be a number of seconds, or have a unit, as in 30s, 10m, 12h or 7d")


def _names(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


# The upper bound keeps every lifetime within what Redis takes for an expiry.
_Seconds = Annotated[float, Field(ge=0, le=36_500 * _DAY), BeforeValidator(_seconds)]
_Lifetime = Annotated[float, Field(ge=1, le=36_500 * _DAY), BeforeValidator(_seconds)]
_Lease = Annotated[float, Field(gt=0, le=_DAY), BeforeValidator(_seconds)]
_Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
_Port = Annotated[int, Field(ge=0, le=65_535), BeforeValidator(_number)]
_Names = Annotated[list[str], BeforeValidator(_names)]


def find_pyproject() -> Path | None:
    """The nearest pyproject.toml, from the working directory upwards."""
    here = Path.cwd()
    files = (directory / "pyproject.toml" for directory in (here, *here.parents))
    return next((file for file in files if os.path.isfile(file)), None)


def _default_home() -> Path:
    pyproject = find_pyproject()
    return (pyproject.parent if pyproject else Path.cwd()) / ".outpost"


class Settings(BaseSettings):
    """Durations are seconds, except `max_late_ms`. `load_settings` reads the three sources."""

    model_config = SettingsConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    redis_url: SecretStr | None = None
    home: Path = Field(default_factory=_default_home)
    modules: _Names = []
    queues: _Names = ["outpost"]
    concurrency: _Count = 1
    lease: _Lease = 15.0
    grace: _Seconds = 25.0
    max_late_ms: Annotated[float, Field(ge=0), BeforeValidator(_number)] = 60_000.0
    max_jobs_per_child: _Count = 10_000
    max_child_memory_mb: _Count = 1024
    preload: bool = False
    unknown_handler_wait: _Seconds = 300.0
    keep_successful: _Lifetime = 600.0
    keep_one_off: _Lifetime = _DAY
    keep_failed: _Lifetime = 7 * _DAY
    keep_runs: _Lifetime = 90 * _DAY
    setup: str | None = None
    on_error: str | None = None
    probe_port: _Port | None = None
    probe_host: str = "0.0.0.0"
    log_level: Annotated[
        Literal["debug", "info", "warning", "error", "critical"], BeforeValidator(_lower)
    ] = "info"
    log_format: Annotated[Literal["auto", "console", "json"], BeforeValidator(_lower)] = "auto"
    admin_token: SecretStr | None = None
    read_token: SecretStr | None = None

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return Path(os.path.expanduser(home)).absolute()

    @field_validator("modules", "queues")
    @classmethod
    def _distinct(cls, names: list[str]) -> list[str]:
        if not all(name.strip() for name in names):
            raise ValueError("it must not hold an empty name")
        return list(dict.fromkeys(names))

    @field_validator("queues")
    @classmethod
    def _some_queue(cls, queues: list[str]) -> list[str]:
        if not queues:
            raise ValueError("it must name at least one queue")
        return [check_name(queue, "queue") for queue in queues]

    @field_validator("redis_url")
    @classmethod
    def _has_scheme(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not re.match(r"(?i)(rediss?(\+sentinel)?|unix)://", url.get_secret_value()):
            raise ValueError(
                "it must start with redis://, rediss://, unix://, redis+sentinel:// "
                "or rediss+sentinel://"
            )
        return url

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The stock sources want JSON for a list, and forget where a value came from.
        return (init_settings,)


class _Given(NamedTuple):
    value: Any
    origin: str


def load_settings(**flags: Any) -> Settings:
    """Merge the three sources. A flag that is None or empty counts as not given."""
    given = _from_pyproject() | _from_environment() | _from_flags(flags)
    try:
        return Settings(**{name: each.value for name, each in given.items()})
    except ValidationError as error:
        problems = [_explain(problem, given) for problem in error.errors()]
    # Raised out here, so that no chained exception holds a secret.
    raise InvalidInput("; ".join(dict.fromkeys(problems)))


def _explain(problem: Mapping[str, Any], given: dict[str, _Given]) -> str:
    name = problem["loc"][0]
    value, origin = given[name]
    shown = "" if name in _SECRETS else f" {hide_passwords(repr(value))[:200]}"
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"{name}{shown} from {origin} is not valid: {reason}"


def _from_flags(flags: dict[str, Any]) -> dict[str, _Given]:
    given = {}
    for name, value in flags.items():
        _require_known(name, "the arguments")
        # A repeatable flag that was never passed arrives as an empty tuple.
        if (value := _trimmed(value)) not in (None, "", (), []):
            flag = "queue" if name == "queues" else name.replace("_", "-")
            given[name] = _Given(value, "the arguments" if name == "modules" else f"--{flag}")
    return given


def _from_environment() -> dict[str, _Given]:
    given = {}
    for name in Settings.model_fields:
        variable = f"OUTPOST_{name.upper()}"
        value = os.environ.get(variable, "").strip()
        # Kubernetes sets OUTPOST_PROBE_PORT=tcp://... if a Service is named outpost-probe.
        if value and not (name.endswith("_port") and value.startswith("tcp://")):
            given[name] = _Given(value, variable)
    return given


def _from_pyproject() -> dict[str, _Given]:
    if (path := find_pyproject()) is None:
        return {}
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError) as error:
        raise InvalidInput(f"cannot read settings from {path}: {error}") from None
    origin = f"[tool.outpost] in {path}"
    table = tools.get("outpost", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InvalidInput(f"{origin} must be a table of settings")
    given = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        _require_known(key, origin)
        if name != key and name in table:
            raise InvalidInput(f'{origin} has both "{key}" and "{name}". Keep one')
        if (value := _trimmed(value)) == "":
            continue
        if name == "home" and isinstance(value, str):
            # The same home from every subdirectory of the project.
            value = path.parent / os.path.expanduser(value)
        given[name] = _Given(value, origin)
    return given


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _require_known(key: str, origin: str) -> None:
    name = key.replace("-", "_")
    if name in Settings.model_fields:
        return
    close = difflib.get_close_matches(name.lower(), Settings.model_fields, n=1)
    hint = f'Did you mean "{close[0]}"?' if close else f"Use {', '.join(Settings.model_fields)}"
    raise InvalidInput(f'unknown setting "{key}" in {origin}. {hint}')
