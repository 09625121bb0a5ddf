"""Taking the claim on a job, seeing who holds it, and ending one that was left behind."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from outpost.local.catalog import despite_a_restart
from outpost.local.directory import StoreDirectory
from outpost.local.execution import end_abandoned
from outpost.local.owners import OwnerState, identity, owner_state
from outpost.local.stored import StoredJob
from outpost.model.entry import Origin
from outpost.model.instants import from_ms, iso, to_ms
from outpost.model.names import LOCAL_PREFIX, manual_job_id
from outpost.scheduler.missed import settle_missed
from outpost.scheduler.plan import Plan, latest_slot
from outpost.store import census, definitions, history, leases
from outpost.store.leases import Claim, Report
from outpost.store.offers import slot_offer
from outpost.store.publishing import Verdict, publish_in_place
from outpost.store.store import Store

GRACE = 60.0
# The supervisor enforces a job's timeouts. The engine's only bounds the heartbeat, and is far off
# so that a tick that was frozen still records how its job ended.
_LONGEST_FREEZE = 30 * 86_400.0


class HeldClaim(NamedTuple):
    lease: str
    slot: datetime
    owner: str
    owner_state: OwnerState
    expires_at: datetime

    def is_stale(self, now: datetime) -> bool:
        return self.expires_at <= now and self.owner_state == "gone"

    def describe(self) -> str:
        host, pid, *_ = [*self.owner.split(":"), "?"]
        holder = f"process {pid} on {host}"
        if self.owner_state == "alive":
            return f"{holder} is running it"
        if self.owner_state == "gone":
            until = self.expires_at.isoformat(timespec="seconds")
            return f"{holder} has gone, and its claim lasts until {until}"
        return f"it is claimed by {holder}, which cannot be verified from here"

    def to_json(self) -> dict[str, Any]:
        return {
            "slot": iso(to_ms(self.slot)),
            "owner": self.owner,
            "ownerState": self.owner_state,
            "expiresAt": iso(to_ms(self.expires_at)),
        }


def held_claims(store: Store) -> dict[str, HeldClaim]:
    """By the job's name."""
    claims = {}
    for name, job_id in census.jobs_in_flight(store, LOCAL_PREFIX).items():
        entry, lease = history.job(store, job_id), leases.lease_of(store, job_id)
        if entry and lease and not entry.ended:
            owner = entry.worker or ""
            claim = HeldClaim(lease[0], entry.slot, owner, owner_state(owner), from_ms(lease[1]))
            claims[name.removeprefix(LOCAL_PREFIX)] = claim
    return claims


def abandon(
    store: Store, directory: StoreDirectory, job_id: str | None, claim: HeldClaim, cause: str
) -> str | None:
    """Record the claimed run as failed. Returns the reason, or None if it had ended already."""
    reason = f"{cause}; the run may be incomplete, and is not repeated"
    if leases.finish(store, claim.lease, Report("failed", reason, error=reason)) != "failed":
        return None
    if job_id:
        with suppress(OSError):
            end_abandoned(directory, job_id, leases.job_id_of(claim.lease), reason)
    return reason


def claim_manual(
    store: Store, stored: StoredJob, slot: datetime, grace: float
) -> tuple[Verdict, Claim | None]:
    job_id = manual_job_id(stored.job.schedule_name, to_ms(slot))
    return _publish(store, stored, "manual", grace, to_ms(slot), job_id=job_id)


def claim_slot(
    store: Store, stored: StoredJob, slot: datetime, clock: datetime, grace: float
) -> tuple[Verdict, Claim | None]:
    """Claim an open slot. One that is still ahead of `clock` leaves the cursor where it is, so the
    slots before it still run."""
    if slot > clock:
        verdict, claim = claim_manual(store, stored, slot, grace)
    else:
        previous = _settle_missed(store, stored, slot)
        verdict, claim = _publish(store, stored, "schedule", grace, to_ms(slot), previous)
    if claim and not stored.ran_early(slot):
        _count(store, stored, slot, clock)
    return verdict, claim


def _settle_missed(store: Store, stored: StoredJob, slot: datetime) -> int:
    """Record the earlier slots that this one stands for. Returns the slot before it."""
    last = latest_slot(stored.job.trigger, to_ms(slot) - 1)
    if last > stored.cursor:
        plan = Plan(stored.to_schedule(), stored.revision, math.inf, b"%d\n" % (stored.cursor + 1))
        settle_missed(store, [(plan, last)])
    return last


def _publish(
    store: Store,
    stored: StoredJob,
    origin: Origin,
    grace: float,
    slot: int,
    previous: int = -1,
    job_id: str | None = None,
) -> tuple[Verdict, Claim | None]:
    lease = stored.job.longest_run + grace
    offer = slot_offer(
        store.settings,
        replace(stored.to_schedule(), timeout=lease + _LONGEST_FREEZE),
        slot,
        previous=previous,
        revision=stored.revision,
        origin=origin,
        job_id=job_id,
        mode="pinned",
    )
    receipt = publish_in_place(store, offer, origin, identity(), lease)
    return Verdict(receipt.verdicts), receipt.claim


def _count(store: Store, stored: StoredJob, slot: datetime, clock: datetime) -> None:
    """Done under the claim and before the run, so no crash can lead to one run too many."""
    repeat, ahead = stored.job.repeat, slot > clock
    if repeat is None and not ahead:
        return
    runs = stored.runs + 1 if repeat else 0
    early = tuple(each for each in stored.early if each > stored.cursor) + (to_ms(slot),) * ahead
    # With an end, the rest of outpost also knows that no more slots are coming.
    end = (from_ms(stored.cursor) if ahead else slot) if runs == repeat else None
    schedule = replace(stored, runs=runs, early=early, end=end).to_schedule()
    despite_a_restart(lambda: definitions.put(store, [schedule]))
