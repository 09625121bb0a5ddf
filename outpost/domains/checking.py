"""Everything that can be found wrong with a domain file without changing anything."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from outpost.domains.assignments import assign
from outpost.domains.binding import Binding
from outpost.domains.channels import open_channel
from outpost.domains.compiler import Compiler
from outpost.domains.consistency import inspect_file
from outpost.domains.database import (
    Database,
    DatabaseFailure,
    DatabaseUnavailable,
    database_url,
    open_database,
)
from outpost.domains.domain import Domain
from outpost.domains.environment import UnsetVariable
from outpost.domains.ledger import audit_table, missing_tables
from outpost.domains.notice import Notice
from outpost.domains.people import People
from outpost.domains.problems import DomainError, Problems, Where, unknown
from outpost.domains.resources import Catalog
from outpost.domains.run import bind_steps, occasion_of
from outpost.domains.specs import ActionSpec
from outpost.domains.variables import Occasion
from outpost.model.errors import InvalidInput, Refused
from outpost.triggers import TriggerError, load_zone


def check_domain(
    path: str | Path,
    home: Path,
    handlers: Collection[str] = (),
    warn: Callable[[str], object] | None = None,
) -> list[str]:
    """Every problem, as `file:line: message`. Fields are checked if the database can be reached.

    `workflow` names are checked against `handlers`, if there are any. `warn` is told why fields
    were not checked.
    """
    try:
        domain, problems = inspect_file(path, home)
    except DomainError as error:
        return error.problems
    for name, schedule in domain.spec.schedules.items():
        actions: dict[Where, ActionSpec] = {("tiers", n): it for n, it in enumerate(schedule.tiers)}
        for where, action in (actions or {(): schedule}).items():
            if handlers and action.workflow and action.workflow not in handlers:
                at = ("schedules", name, *where, "workflow")
                problems.add(at, unknown("workflow", action.workflow, handlers))
    reason = None
    with problems.at("database"):
        try:
            database_url(domain)
            with open_database(domain) as database:
                database.read(lambda: check_fields(domain, database, problems))
            return problems.report()
        except (UnsetVariable, DatabaseUnavailable, DatabaseFailure) as error:
            reason = str(error)
    if warn and reason and domain.spec.database is not None:
        warn(f"{domain.file}: fields were not checked: {reason}")
    check_fields(domain, None, problems)
    return problems.report()


def check_fields(domain: Domain, database: Database | None, problems: Problems) -> None:
    """Build every statement that a run would, and run none."""
    spec, now = domain.spec, datetime.now(UTC)
    audit = audit_table(spec.audit_table)
    try:
        if database:
            missing_tables(database, audit)
    except Refused as error:
        problems.add(("database",), str(error))
        return
    catalog = Catalog(domain, database, problems, strict=False)
    binding = Binding(catalog, audit, Occasion("", load_zone("UTC"), now, now, now), "")
    for name, resource in spec.resources.items():
        for field_name, field in resource.fields.items():
            with problems.at("resources", name, "fields", field_name):
                row = catalog.row(name)
                row.raw(field_name)
                if field.default is not None:
                    assign(binding, catalog.nothing(), row.resource, field_name, field.default)
        with problems.at("resources", name, "transitions"):
            if (found := catalog.resource(name)) and resource.transitions:
                found.column(resource.state_field)
    for name in spec.channels:
        with binding.setting("channels", name):
            open_channel(domain, name).check()
    with problems.at("people"):
        if spec.people:
            People(binding)
    for name, rule in spec.rules.items():
        with problems.at("rules", name, "require"):
            Compiler(catalog.row(rule.resource), binding.occasion).compile(rule.require)
    for name, standalone in spec.notifications.items():
        with problems.at("notifications", name):
            Notice(binding, ("notifications", name), standalone, catalog.row(standalone.resource))
    for name in spec.schedules:
        try:
            occasion = occasion_of(domain, name, now, now)
        except (InvalidInput, TriggerError):
            # Its timing has been reported. Any instant serves to check its fields.
            occasion = replace(binding.occasion, schedule=name)
        with suppress(InvalidInput):
            bind_steps(Binding(catalog, audit, occasion, ""))
