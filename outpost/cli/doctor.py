"""`outpost doctor`"""

import shutil
import sys
import textwrap
from typing import Any

import click

from outpost.cli import options, terminal
from outpost.cli.access import opened
from outpost.operations.doctor import diagnose


@click.command()
@options.as_json
@options.redis
def doctor(as_json: bool, **flags: Any) -> None:
    """Check Redis, the clock, schedulers, workers and queues. Exits 1 on an error."""
    with opened(flags) as store:
        diagnosis = diagnose(store)
    if as_json:
        terminal.print_json(diagnosis)
    else:
        width = max(len(each.subject) for each in diagnosis.findings)
        indent = len("warning") + width + 4
        room = max(shutil.get_terminal_size().columns - indent, 30) if sys.stdout.isatty() else 9999
        for each in diagnosis.findings:
            level, subject = terminal.painted(each.level.ljust(7)), terminal.line(each.subject)
            lines = textwrap.wrap(terminal.line(each.message), room, break_on_hyphens=False)
            click.echo(f"{level}  {subject.ljust(width)}  " + f"\n{' ' * indent}".join(lines))
    sys.exit(not diagnosis.ok)
