"""The `archive` action. Each page of records becomes one file."""

import glob
import hashlib
import secrets
import time
from pathlib import Path

from sqlalchemy import and_, exists, select

from outpost.domains.actions import Action, Keys
from outpost.domains.archive_files import stage as stage_file
from outpost.domains.binding import Binding, Effects, Reader, Rejected
from outpost.domains.destination import destination_folder
from outpost.domains.domain import Stage
from outpost.domains.ledger import outbox, registry
from outpost.domains.moments import as_day
from outpost.domains.outbox import post
from outpost.domains.resources import Row, lightweight_table
from outpost.model.errors import OutpostError


class ArchiveFailure(OutpostError):
    """An archive could not be written, so its rows were not deleted."""


class Archive(Action):
    event = "archived"

    def __init__(self, binding: Binding, stage: Stage, source: Row) -> None:
        super().__init__(binding, stage, source)
        spec, resource, occasion = stage.spec, source.resource, binding.occasion
        self.removes = self.changes_source = spec.delete_after_archive
        self._folder = Path()
        with binding.setting(*stage.where, "destination"):
            day = as_day(occasion.slot, occasion.zone)
            self._folder = destination_folder(spec.destination or "", binding.domain.folder, day)
        self._reader = Reader(binding, source, [each.column for each in resource.fields])
        self._log = self._events({"destination": str(self._folder), "deleted": self.removes})
        self._referred = []
        if self.removes and binding.catalog.database:
            for each in binding.dialect.cascades(binding.database.connection, resource.table_name):
                child = lightweight_table(each.table, each.columns).alias()
                pairs = zip(each.columns, each.referred, strict=True)
                match = and_(*(child.c[own] == source.raw(other)[0] for own, other in pairs))
                query = select(source.key_value).where(source.chosen, exists().where(match))
                self._referred.append((each.table.removeprefix("public."), query))

    def apply(self, keys: Keys) -> Effects:
        for table, query in self._referred:
            if referred := self._run(query, keys).scalars().all():
                cause = f"deleting it would also delete rows of {table}: archive those first"
                raise Rejected(dict.fromkeys(referred, cause))
        effects = self._conclude(keys, keys)
        rows = self._reader.read(keys)
        effects.rows = [rows[key] for key in keys if key in rows]
        self._record(keys)
        if self.removes:
            self._delete(keys)
        return effects

    def fit(self, keys: Keys) -> Keys:
        return self._reader.fit(keys)

    def end_page(self, effects: Effects) -> None:
        binding, form = self.binding, self.stage.spec.format
        if not effects.rows or binding.database.rehearsing:
            return
        slot = f"{binding.occasion.slot:%Y%m%dT%H%M%SZ}"
        # Names sort in the order of writing, and never meet an earlier one.
        serial = f"{time.time_ns() // 1000:x}{secrets.token_hex(3)}"
        name = f"{binding.occasion.schedule}-{slot}-{serial}.{form}"
        try:
            staged = self._folder / f"{self._sweep()}{name}.staged"
            stage_file(staged, form, self._reader.fields, effects.rows)
        except OSError as error:
            raise ArchiveFailure(
                f"cannot write an archive in {self._folder}: {error.strerror}. "
                "The rows that it was for are still in the table"
            ) from None
        item = ("", str(staged), str(self._folder / name), "")
        post(binding.database, binding.domain, binding.schedule, "archive", [item])

    def _sweep(self) -> str:
        """Remove this schedule's staged files that were never committed, and return their prefix.

        Files are listed before the outbox is read, under the schedule's lock. So one that is
        absent from the outbox either has no transaction left or has been renamed since.
        """
        database, schedule = self.binding.database, self.binding.schedule
        token = database.execute(select(registry.c.token).where(registry.c.name == registry.name))
        prefix = f".{hashlib.sha256(f'{token.scalar()} {schedule}'.encode()).hexdigest()[:12]}."
        if names := glob.glob(f"{prefix}*.staged", root_dir=self._folder):
            waiting = select(outbox.c.address).where(
                outbox.c.schedule == schedule, outbox.c.kind == "archive"
            )
            committed = {Path(path).name for path in database.execute(waiting).scalars()}
            for name in set(names) - committed:
                (self._folder / name).unlink(missing_ok=True)
        return prefix
