"""Putting things into the outbox, in the transaction that changes their records."""

import json
import time
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from sqlalchemy import delete, select

from outpost.domains.database import Database
from outpost.domains.domain import Domain
from outpost.domains.fields import Field
from outpost.domains.ledger import lines, outbox
from outpost.domains.template import compose

# A longer batched message is sent in parts, so that memory does not grow with the table.
MAX_LINES = 20_000
CLAIM_SECONDS = 120
ID = Field("id", "integer", "integer", cast_type="bigint")

# Channel, address, subject and body. A workflow start holds the workflow, its record's key, the
# job id and the input. An archive holds its staged path as the address, and its path as subject.
Item = tuple[str, str | None, str, str]


def post(
    database: Database,
    domain: Domain,
    schedule: str,
    kind: str,
    items: Sequence[Item],
    holder: str | None = None,
) -> None:
    columns = "domain schedule kind holder due_at channel address subject body".split()
    # They start out claimed by their schedule, which delivers them when its run ends.
    common = (domain.spec.name, schedule, kind, holder or schedule, time.time() + CLAIM_SECONDS)
    rows = [common + item for item in items]
    database.dialect.insert_rows(database.connection, outbox.name, columns, rows)


def close_batches(database: Database, domain: Domain, schedule: str, holder: str) -> None:
    """Join the schedule's waiting lines into one message for each run and recipient."""
    waiting = select(lines.c.id).where(lines.c.schedule == schedule).limit(1)
    while database.read(lambda: database.execute(waiting).first()):
        if (
            database.write(schedule, partial(_close_some, database, domain, schedule, holder))
            == MAX_LINES
        ):
            database.note_growth(lines)


def _close_some(database: Database, domain: Domain, schedule: str, holder: str) -> int:
    order = (lines.c.run_id, lines.c.message, lines.c.id)
    query = select(*order, lines.c.sections).where(lines.c.schedule == schedule).order_by(*order)
    rows = database.fetch(query.limit(MAX_LINES))
    batches = [list(batch) for _, batch in groupby(rows, lambda row: row[:2])]
    if len(rows) == MAX_LINES and len(batches) > 1:
        batches.pop()  # It may go on in the next rows.
    items = []
    for batch in batches:
        _, channel, address = json.loads(batch[0][1])
        items.append(
            (channel, address, *compose(json.loads(f"[{','.join(row[3] for row in batch)}]")))
        )
    if items:
        post(database, domain, schedule, "message", items, holder)
    used = [row[2] for batch in batches for row in batch]
    database.execute(delete(lines).where(database.dialect.among(lines.c.id, ID)), used)
    return len(rows)
