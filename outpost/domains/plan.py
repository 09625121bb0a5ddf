"""What a run would do: the run itself, in one transaction that is rolled back."""

from typing import Any

from sqlalchemy import func, select

from outpost.domains.database import open_database
from outpost.domains.delivery import Deliveries
from outpost.domains.domain import OUTBOX, Domain
from outpost.domains.history import read_events
from outpost.domains.ledger import audit_table, outbox, prepare_ledger
from outpost.domains.resources import Catalog
from outpost.domains.run import Request, Run, summary
from outpost.model.errors import InvalidInput


def plan_schedule(domain: Domain, request: Request, limit: int = 50) -> dict[str, Any]:
    """The run's counts, with its first `limit` history events and messages."""
    if request.schedule == OUTBOX:
        raise InvalidInput(
            f'{OUTBOX} changes no records. Use "outpost domain outbox" to see what waits'
        )
    with open_database(domain) as database, database.rehearsal(domain.full_name(request.schedule)):
        prepare_ledger(database, audit_table(domain.spec.audit_table))
        floor = database.execute(select(func.max(outbox.c.id))).scalar() or 0
        progress = Run(database, domain, request).act()
        events = Catalog(domain, database, domain.problems()).events()
        own = (events.key > progress.floor, events.table.c.actor_name == request.schedule)
        new = (outbox.c.id > floor, outbox.c.schedule == domain.full_name(request.schedule))
        result = summary(domain, request, progress, Deliveries())
        del result["delivered"], result["files"]
        result["changes"] = read_events(events, *own, limit=limit)
        result["changeCount"] = database.execute(select(func.count()).where(*own)).scalar()
        for kind, names in (
            (
                "message",
                {"channel": "channel", "address": "address", "subject": "subject", "body": "body"},
            ),
            ("workflow", {"workflow": "channel", "key": "address", "jobId": "subject"}),
        ):
            query = select(*(outbox.c[it].label(name) for name, it in names.items()))
            chosen = (*new, outbox.c.kind == kind)
            rows = database.execute(query.where(*chosen).order_by(outbox.c.id).limit(limit))
            result[f"{kind}s"] = [row._asdict() for row in rows]
            result[f"{kind}Count"] = database.execute(select(func.count()).where(*chosen)).scalar()
        return result
