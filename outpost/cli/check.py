"""`outpost check`"""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import click

from outpost import app
from outpost.cli import options, terminal
from outpost.cli.wording import counted, stamp
from outpost.model.errors import InvalidInput, OutpostError
from outpost.model.logs import configure_logging
from outpost.model.names import DEFAULT_QUEUE, abridged
from outpost.model.settings import Settings, load_settings
from outpost.operations.checks import CheckReport, check_schedules
from outpost.operations.findings import Finding
from outpost.triggers import load_zone


@click.command()
@options.modules
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@options.as_json
def check(strict: bool, as_json: bool, **flags: Any) -> None:
    """Check the schedules and handlers in MODULES, which may be domain files. Needs no Redis."""
    settings = load_settings(**flags)
    configure_logging(settings.log_level, settings.log_format)
    if not settings.modules:
        raise InvalidInput(f"name the modules to check, {app.NAMING_MODULES}")
    report = _report(settings)
    if strict and report.findings:
        report = replace(report, ok=False)
    if as_json:
        terminal.print_json(report)
    else:
        _print(report)
    sys.exit(not report.ok)


def _report(settings: Settings) -> CheckReport:
    files = [path for path in settings.modules if path.lower().endswith(app.DOMAIN_SUFFIXES)]
    python = [path for path in settings.modules if path not in files]
    findings: list[Finding] = []
    unchecked: list[str] = []
    try:
        loaded = app.load(settings.model_copy(update={"modules": python}))
        if files:
            from outpost.domains import check_domain

            for path in files:
                problems = check_domain(
                    app.locate(path), settings.home, loaded.registry.handlers, unchecked.append
                )
                findings += [Finding("error", "", each) for each in problems]
            loaded = app.load(settings.model_copy(update={"setup": None}))
    except OutpostError as error:
        return CheckReport(False, (), tuple(findings or [Finding("error", "", str(error))]))
    report = check_schedules(loaded.schedules, loaded.registry.handlers, datetime.now(UTC))
    unlisted = [Finding("warning", name, app.UNLISTED) for name in loaded.unlisted]
    warnings = [Finding("warning", "", each) for each in unchecked]
    found = (*findings, *warnings, *report.findings, *unlisted)
    return CheckReport(report.ok and not findings, report.schedules, found)


def _print(report: CheckReport) -> None:
    for each in report.schedules:
        zone = load_zone(each.time_zone)
        runs = each.handler + f", on the queue {each.queue}" * (each.queue != DEFAULT_QUEUE)
        click.echo(f"{click.style(each.name, bold=True)} runs {terminal.line(runs)}")
        click.echo(f"  {terminal.line(each.when)}")
        for slot in each.next_slots:
            click.secho(f"    {slot.astimezone(zone):%a} {stamp(slot, zone)}", dim=True)
    if report.schedules:
        click.echo()
    for finding in report.findings:
        text = ": ".join(filter(None, (finding.subject, finding.message)))
        click.echo(f"{terminal.painted(finding.level)}: {terminal.line(abridged(text))}")
    errors = sum(each.level == "error" for each in report.findings)
    counts = (len(report.schedules), errors, len(report.findings) - errors)
    click.echo(", ".join(map(counted, counts, ("schedule", "error", "warning"))) + ".")
