"""How the commands that look and control reach Redis, and what they have in common."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import click

from outpost.cli import options
from outpost.model.errors import NotFound, OutpostError
from outpost.model.names import suggestion
from outpost.model.schedule import Schedule
from outpost.model.settings import load_settings
from outpost.operations.lookup import find_schedule
from outpost.store import definitions
from outpost.store.store import Store, refuse_embedded_in_kubernetes

_COMPLETIONS = 500


@contextmanager
def opened(flags: dict[str, Any]) -> Iterator[Store]:
    """Unlike a scheduler or a worker, these commands do not wait for Redis to come up."""
    settings = load_settings(**flags)
    if "home" not in settings.model_fields_set:
        refuse_embedded_in_kubernetes(settings)
    starts_jobs = "modules" in flags and settings.modules
    # A new, empty Redis would pass for the deployment that the user meant.
    if not (settings.redis_url or settings.home.is_dir() or starts_jobs):
        raise NotFound(
            f"OUTPOST_REDIS_URL is not set, and there is no embedded Redis in {settings.home}. "
            "Set it, go to your project's folder, or start one here with `outpost dev`"
        )
    with closing(Store(settings)) as store:
        yield store


def declared(store: Store, name: str, flags: dict[str, Any]) -> list[Schedule]:
    """Modules that only the settings name are imported only if Redis does not suffice."""
    if not flags["modules"]:
        with suppress(NotFound):
            if not find_schedule(store, name).load().code_only:
                return []
    from outpost.cli import startup

    schedules = startup.prepare(flags)[1].schedules
    if name not in (names := [each.name for each in schedules]):
        try:
            find_schedule(store, name)
        except NotFound:
            if not names:
                raise
            hint = suggestion(name, names)
            raise NotFound(
                f'there is no schedule "{name}" in Redis or in the modules{hint}'
            ) from None
    return schedules


def _complete_name(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    with suppress(OutpostError):
        settings = load_settings(**{key: ctx.params.get(key) for key in ("redis_url", "home")})
        # Pressing Tab must not create an embedded Redis.
        if settings.redis_url or settings.home.is_dir():
            with closing(Store(settings)) as store:
                return definitions.names(store, start)[:_COMPLETIONS]
    return []


name_argument = options.combined(click.argument("name", shell_complete=_complete_name))
optional_name = options.combined(
    click.argument("name", required=False, shell_complete=_complete_name)
)
