"""What the commands that run code do first. All input is checked before Redis is touched."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import structlog

from outpost import app
from outpost.model.errors import InvalidInput
from outpost.model.failure import ErrorHook
from outpost.model.logs import configure_logging
from outpost.model.settings import Settings, load_settings
from outpost.store.outages import persist
from outpost.store.store import Store
from outpost.worker.registry import Code

# Long enough for a Redis that starts beside us, short enough to notice a mistyped host.
_FIRST_CONTACT = 5.0


def configure(flags: dict[str, Any]) -> Settings:
    settings = load_settings(**flags)
    configure_logging(settings.log_level, settings.log_format)
    return settings


def prepare(flags: dict[str, Any]) -> tuple[Settings, app.App]:
    settings = configure(flags)
    return settings, load(settings)


def worker_code(settings: Settings) -> Code:
    loaded = app.load(settings)
    require_handlers(settings, loaded)
    return Code(loaded.registry, error_hook(settings), loaded.schedules)


def load(settings: Settings) -> app.App:
    loaded = app.load(settings)
    for name in loaded.unlisted:
        structlog.get_logger().warning("schedule_not_listed", schedule=name, reason=app.UNLISTED)
    return loaded


def require_handlers(settings: Settings, loaded: app.App) -> None:
    if not settings.modules:
        raise InvalidInput(f"name the modules that hold the handlers, {app.NAMING_MODULES}")
    if not loaded.registry.handlers:
        raise InvalidInput(f"no handler or workflow is declared in {', '.join(settings.modules)}")


def error_hook(settings: Settings) -> ErrorHook | None:
    return app.load_function(settings.on_error, "on_error") if settings.on_error else None


@contextmanager
def connected(settings: Settings) -> Iterator[Store]:
    with closing(Store(settings)) as store:
        deadline = time.monotonic() + _FIRST_CONTACT
        persist(store.check, lambda: time.monotonic() > deadline)
        yield store
