"""Logs on stderr: readable on a terminal, JSON otherwise, and never with a URL's password."""

import contextvars
import json
import logging
import os
import sys
import time
from datetime import date
from functools import lru_cache
from typing import Any

import structlog
from structlog.contextvars import STRUCTLOG_KEY_PREFIX
from structlog.processors import StackInfoRenderer, format_exc_info
from structlog.typing import EventDict, Processor

from outpost.model.errors import InvalidInput
from outpost.model.log_output import write
from outpost.model.passwords import hide_passwords
from outpost.model.values import ascii_quoted, json_encoder

_LEVELS = ("debug", "info", "warning", "error", "critical")
_FORMATS = ("auto", "console", "json")
_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(level: str = "info", format: str = "auto") -> None:
    """Send structlog's and the standard library's records to stderr. It may be called again."""
    level, format = level.lower(), format.lower()
    for name, value, choices in (("level", level, _LEVELS), ("format", format, _FORMATS)):
        if value not in choices:
            raise InvalidInput(f'log {name} "{value}" is not one of {", ".join(choices)}')
    render = _renderer(format)
    threshold = logging.getLevelNamesMapping()[level.upper()]
    _configure_structlog(render, threshold)

    root = logging.getLogger()
    for handler in list(root.handlers):
        # What basicConfig installed would repeat each line, with its passwords.
        if isinstance(handler, _StandardRecords) or (
            type(handler) is logging.StreamHandler and handler.stream in (sys.stderr, sys.stdout)
        ):
            root.removeHandler(handler)
    root.addHandler(_StandardRecords(render, threshold))
    root.setLevel(threshold)
    logging.captureWarnings(True)


def ensure_logging() -> None:
    """For outpost inside an application: leave `logging`, and any structlog set-up, alone.

    Unconfigured, structlog writes to stdout, and its tracebacks show local variables.
    """
    if not structlog.is_configured():
        _configure_structlog(_renderer("auto"), logging.INFO)


def _renderer(format: str) -> Processor:
    terminal = sys.stderr is not None and sys.stderr.isatty()
    if format == "json" or (format == "auto" and not terminal):
        return _render_json
    return _console_renderer(colors=terminal and not os.environ.get("NO_COLOR"))


def _configure_structlog(render: Processor, threshold: int) -> None:
    # A cached logger keeps its class and its list of processors, so both are changed in place.
    _Logger.__bases__ = (structlog.make_filtering_bound_logger(threshold),)
    _processors[:] = [render]
    structlog.configure(
        processors=_processors,
        wrapper_class=_Logger,
        context_class=dict,
        logger_factory=lambda *names: _Stderr,
        cache_logger_on_first_use=True,
    )


class _Logger(structlog.BoundLoggerBase):
    def _proxy_to_logger(self, method_name: str, event: str | None = None, **fields: Any) -> Any:
        """Every job writes a line, so outpost's own set-up skips structlog's general way."""
        is_ours = self._logger is _Stderr and self._processors == [_render_json]
        if self._context or event is None or not is_ours:
            return super()._proxy_to_logger(method_name, event, **fields)
        fields["event"] = event
        return write(_render_json(None, method_name, fields))


_processors: list[Processor] = []


class _Stderr:
    debug = info = warning = warn = error = critical = fatal = msg = staticmethod(write)
    exception = staticmethod(write)


class _StandardRecords(logging.Handler):
    def __init__(self, render: Processor, level: int) -> None:
        super().__init__(level)
        self._render = render

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except Exception:
            # The standard report of a bad format string would print its arguments unredacted.
            message = f"{record.msg} % {_repr(record.args)}"
        event = {name: value for name, value in vars(record).items() if name not in _RECORD_FIELDS}
        event |= {"event": message, "logger": record.name}
        if record.exc_info:
            event["exc_info"] = record.exc_info
        if record.stack_info:
            event["stack"] = record.stack_info
        write(str(self._render(None, record.levelname.lower(), event)))


_render_stack = StackInfoRenderer(additional_ignores=[__name__])


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=1024)
def _bound_name(variable: str) -> str:
    """As structlog's `merge_contextvars` finds it, which works it out anew for every line."""
    prefix = STRUCTLOG_KEY_PREFIX
    return variable.removeprefix(prefix) if variable.startswith(prefix) else ""


def _complete(level: str, event: EventDict) -> EventDict:
    event["level"] = level
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    event["timestamp"] = f"{_second(seconds)}.{milliseconds:03}Z"
    for variable, value in contextvars.copy_context().items():
        if (name := _bound_name(variable.name)) and value is not Ellipsis:
            event.setdefault(name, value)
    if "exc_info" in event:
        format_exc_info(None, level, event)
    if "stack_info" in event:
        _render_stack(None, level, event)
    return event


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _as_text(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, os.PathLike) else _repr(value)


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_as_text).encode
# Quicker, but blind to a value that contains itself.
_flat_chunks = json_encoder(ascii_quoted, sort_keys=False, allow_nan=False)
_FLAT = frozenset({str, int, float, bool, type(None)})


def _render_json(logger: object, level: str, event: EventDict) -> str:
    try:
        is_flat = _FLAT.issuperset(map(type, _complete(level, event).values()))
        line = "".join(_flat_chunks(event, 0)) if is_flat else _encode(event)
    except (TypeError, ValueError, RecursionError):
        line = _encode({str(name): _encodable(value) for name, value in event.items()})
    if "://" in line:
        # String by string, so that no match runs over a quote and breaks the JSON.
        line = _encode(_without_passwords(json.loads(line)))
    return line


def _encodable(value: object) -> object:
    try:
        _encode(value)
    except (TypeError, ValueError, RecursionError):
        return _repr(value)
    return value


def _without_passwords(value: object) -> object:
    if isinstance(value, dict):
        return {hide_passwords(name): _without_passwords(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_passwords(each) for each in value]
    return hide_passwords(value) if isinstance(value, str) else value


# A job's text must not move the cursor or recolour the operator's terminal.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


def _console_renderer(colors: bool) -> Processor:
    # Tracebacks arrive as text: rich's would show local variables.
    console = structlog.dev.ConsoleRenderer(
        colors=colors, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )

    def render(logger: object, level: str, event: EventDict) -> str:
        shown = {}
        for name, value in _complete(level, event).items():
            text = hide_passwords(value if isinstance(value, str) else _as_text(value))
            text = text.translate(_CONTROLS)
            shown[name] = text if name in ("exception", "stack") else text.replace("\n", "\\n")
        return console(None, level, shown)

    return render
