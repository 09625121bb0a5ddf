"""The `outpost` command. Each subcommand's module is imported only when it is run."""

import errno
import io
import re
import sys
from importlib import import_module
from typing import Any

import click

from outpost import __version__

# Section, then name: (module:attribute, summary)
COMMANDS = {
    "Run": {
        "dev": ("dev:dev", "Run two schedulers, a worker and the dashboard, for development."),
        "scheduler": ("scheduler:scheduler", "Publish one job for each slot. Run any number."),
        "worker": ("worker:worker", "Run jobs from the queues."),
        "serve": ("serve:serve", "Serve the dashboard and the HTTP API."),
        "run": ("run:run", "Run one handler here, with no queue."),
    },
    "Look": {
        "list": ("list:list_schedules", "List the schedules, and how each is doing."),
        "show": ("show:show", "Show one schedule, with statistics."),
        "log": ("show:log", "Show a schedule's history, or that of one-off jobs."),
        "inspect": ("inspect:inspect", "Show a run task by task, or one job."),
        "next": ("next:next_slots", "Show the next slots of a trigger."),
    },
    "Control": {
        "trigger": ("controls:trigger", "Run a schedule now."),
        "disable": ("controls:disable", "Skip a schedule's slots."),
        "enable": ("controls:enable", "Stop skipping them."),
        "backfill": ("backfill:backfill", "Publish past slots that did not run."),
        "retry": ("controls:retry", "Queue a failed job again."),
        "cancel": ("controls:cancel", "Cancel a queued or running job."),
    },
    "Set up": {
        "init": ("init:init", "Write a small working project."),
        "check": ("check:check", "Check schedules and handlers, with no Redis."),
        "doctor": ("doctor:doctor", "Check Redis, schedulers, workers and queues."),
    },
    "Other ways to declare work": {
        "domain": ("domain:domain", "YAML schedules that act on database records."),
        "local": ("local:local", "Scripts and Codex jobs on this computer, with no daemon."),
    },
}
_TARGETS = {name: target for group in COMMANDS.values() for name, (target, _) in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_TARGETS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _TARGETS:
            if ctx.resilient_parsing:
                return None
            from outpost.model.names import suggestion

            ctx.fail(f'there is no command "{cmd_name}"{suggestion(cmd_name, _TARGETS)}')
        module, _, attribute = _TARGETS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"outpost.cli.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section, group in COMMANDS.items():
            with formatter.section(section):
                formatter.write_dl(
                    [(name.ljust(9), summary) for name, (_, summary) in group.items()]
                )

    def invoke(self, ctx: click.Context) -> Any:
        from outpost.model.errors import OutpostError
        from outpost.triggers import TriggerError

        typed = [*ctx.protected_args, *ctx.args]
        try:
            return super().invoke(ctx)
        except (OutpostError, TriggerError) as error:
            raise click.ClickException(_fit_to_show(str(error), typed)) from None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            message = f'"{error.filename}" is too long for a file or a module'
            raise click.ClickException(_fit_to_show(message, typed)) from None
        except click.UsageError as error:
            error.message = _fit_to_show(error.message, typed)
            if error.message.startswith("Got unexpected extra argument"):
                error.message += '. Put quotes around text with spaces, as in "0 9 * * *"'
            raise


def _fit_to_show(message: str, typed: list[str]) -> str:
    """An error repeats what was typed, which may be very long, or a URL in the wrong place."""
    from outpost.model.names import abridged
    from outpost.model.passwords import redact

    for word in typed:
        # Without the look behind, a long word would be scanned again from each of its letters.
        if url := re.search(r"(?<![\w+])[\w+]+://.*", word):
            message = message.replace(url[0], redact(url[0]))
    # Python's own error about a very long number ends in advice for a programmer.
    message = re.sub(r"; use sys\.set_int_max_str_digits\(\)[\w ]*", "", message)
    return "\n".join(map(abridged, message.split("\n")))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="outpost")
def main() -> None:
    """A distributed scheduler on Redis and RQ.

    Settings come from flags, then OUTPOST_* variables, then [tool.outpost] in pyproject.toml.
    """
    # A result may hold characters that the locale's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
