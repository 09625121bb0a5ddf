"""Options that several commands share. Each is named for the setting that it overrides."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_F = TypeVar("_F", bound=Callable[..., Any])


def combined(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def apply(function: _F) -> _F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


redis = combined(
    click.option("--redis-url", metavar="URL", help="Default: the embedded Redis."),
    click.option("--home", metavar="DIR", help="Where the embedded Redis keeps its data."),
)
modules = combined(
    click.argument("modules", nargs=-1),
    click.option("--setup", metavar="MODULE:FUNCTION", help="Called before modules are imported."),
)
logs = combined(
    click.option("--log-level", metavar="LEVEL", help="debug, info (default), warning or error."),
    click.option("--log-format", metavar="FORMAT", help="auto (default), console or json."),
)
on_error = click.option(
    "--on-error", metavar="MODULE:FUNCTION", help="Called with (error, failure) for each failure."
)
publishing = click.option(
    "--max-late-ms", metavar="MS", help="How late a slot may be published (60000), or inf."
)
working = combined(
    click.option("--queue", "queues", multiple=True, help="Repeatable; earlier ones go first."),
    click.option("--concurrency", metavar="N", help="Jobs at once, each in a process (1)."),
    click.option("--lease", metavar="SECONDS", help="How long a silent worker keeps a job (15)."),
    click.option("--grace", metavar="SECONDS", help="How long a job has after SIGTERM (25)."),
    click.option(
        "--preload/--no-preload", default=None, help="Import MODULES once, before forking (off)."
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
