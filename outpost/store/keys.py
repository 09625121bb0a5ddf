"""Every key name. A name that ends in a colon is a prefix.

The Lua scripts write `key.leases` for `LEASES`.
"""

FORMAT = "outpost:format"  # string: the version of this layout
EPOCH = "outpost:epoch"  # string: random, so that an emptied Redis can be told from a kept one

# Schedules. Each hash has one field a schedule, so that a batch of slots reads it in one call.
NAMES = "outpost:names"  # sorted set, by name
DEFINITIONS = "outpost:definitions"  # hash
REVISIONS = "outpost:revisions"  # hash: the digest of each stored schedule
VERSIONS = "outpost:versions"  # hash: the versions that code has declared, in the order first seen
WINNERS = "outpost:winners"  # hash: the version that is published, where there have been several
SINCE = "outpost:since"  # hash: when the present trigger, and those before it, took over
NOTIFY = "outpost:notify"  # hash: alert and ping URLs
CURSORS = "outpost:cursors"  # hash: the last slot settled
LOCAL_CURSORS = "outpost:local-cursors"  # hash: the local time and zone of the last slot offered
AHEAD = "outpost:ahead"  # hash: a slot past the cursor that failed to publish or was backfilled
DISABLED = "outpost:disabled"  # hash: "from until"
DISABLED_BEFORE = "outpost:disabled-before"  # hash: earlier such spans, whose slots lack outcomes
SWITCHES = "outpost:switches"  # hash: "1" or "0", while an operator's enable or disable stands
RETIRED = "outpost:retired"  # sorted set, by the time to forget the schedule
CHANGES = "outpost:changes"  # capped list: the names of the latest changed definitions
CHANGE_COUNT = "outpost:change-count"  # string: how many changes there have ever been

# Scheduler replicas
REPLICAS = "outpost:replicas"  # hash: each one's last heartbeat
ROSTERS = "outpost:rosters"  # hash: the state of each set of declared schedules, by its digest
ROSTER = "outpost:roster:"  # set: the names that replicas with this digest declare
ROSTERS_SEEN = "outpost:rosters-seen"  # capped sorted set, by when each was last live

# Jobs
MARKER = "outpost:job:"  # string: who published this id, and what to do when it ends
FLIGHT = "outpost:flight"  # sorted set, by "schedule id": every job that has not ended
FLIGHT_PLAIN = "outpost:flight:plain"  # the RqCall jobs among them
SWEEP = "outpost:sweep"  # hash: how far housekeeping has read those two
LEASES = "outpost:leases"  # sorted set of "duration token id", by expiry
DELAYED = "outpost:delayed"  # sorted set of ids, by the time they are due
LINE = "outpost:line:"  # list: the job that holds a schedule's overlap guard, then those waiting
QUEUES = "outpost:queues"  # set: the queues that outpost has published to
WAKE = "outpost:wake:"  # capped list that a queue's idle workers block on
UNHEARD = "outpost:unheard:"  # capped list: a queue's failures that no handler's process saw
UNHEARD_TAKEN = "outpost:unheard-taken:"  # string: the one that a request took, for its repeat
HELD = "outpost:held:"  # hash: the delayed jobs that a worker could not run beside its others
RESERVED = "outpost:reserved:"  # string: "until id" of the job that a worker is kept empty for
ORPHANS = "outpost:orphans"  # sorted set: jobs that a stock worker may have dropped, by when seen
RUN = "outpost:run:"  # hash: a workflow's checkpoint

# Outcomes
HISTORY = "outpost:history:"  # list of ended entries, latest first
TOTALS = "outpost:totals:"  # hash for each status: slots by schedule
SUCCEEDED = "outpost:succeeded"  # hash: when each schedule last did
TROUBLE = "outpost:trouble"  # hash: schedules that failed or missed since their last success
OUTBOX = "outpost:outbox"  # sorted set of alerts and pings, by the time to deliver
ATTEMPTS = "outpost:attempts:"  # hash: the failed deliveries of one of those, by its digest

# RQ's own
RQ_JOB = "rq:job:"
RQ_RESULTS = "rq:results:"
RQ_QUEUE = "rq:queue:"
RQ_QUEUES = "rq:queues"
RQ_WIP = "rq:wip:"
RQ_FINISHED = "rq:finished:"
RQ_FAILED = "rq:failed:"
RQ_WORKERS = "rq:workers"
