-- What follows when a job's process dies, or its whole worker is lost.
--
-- The RQ hash holds `losses`, which counts every such delivery, and `crashes`, the streak of them
-- since the job last saved a result or got to the end of an attempt. When a worker is lost with
-- several jobs, nobody knows which caused it, so that crash is not final for any.
-- lib/isolation.lua then finds the culprit.
-- uses: neighbours requeueing retry_policy

local FINAL_CRASH = 3
-- Reached only if the workers that get the job do not isolate it, as those of 0.1.0 do not.
local FINAL_SHARED_CRASH = 10

-- Milliseconds until the next delivery. The first comes at once, since most crashes are accidents.
local function backoff(id, crashes)
  if crashes == 1 then return 0 end
  local seconds = math.min(3 * 2 ^ (crashes - 2), 60)
  local retry = read_retry(id)
  if retry then
    local wait = math.min(retry.delay * retry.backoff ^ (crashes - 2), tonumber(retry.max_delay) or 31536000)
    -- Redis 6.2 seeds math.random alike in every call.
    local chance = tonumber(string.sub(redis.sha1hex(id .. now), 1, 4), 16) / 65536
    seconds = math.max(seconds, wait + retry.jitter * chance)
  end
  return math.floor(seconds * 1000)
end

-- Returns the job's new status, and its streak if it goes on. One that ran in place has no queue.
local function lose(id, job, state, cause, shared)
  if state.cancel or not state.status then return requeue(id, job, state, 0, '') end
  local hash = key.rq_job .. id
  -- A retry by 0.1.0 clears only the losses.
  local crashes = math.min(tonumber(redis.call('HGET', hash, 'crashes')) or 0, state.losses) + 1
  if job.mode ~= '' or crashes >= (shared and FINAL_SHARED_CRASH or FINAL_CRASH) then
    local times = state.losses > 0 and ' (' .. state.losses + 1 .. ' times in all)' or ''
    fail_unheard(id, job, state, 'WorkerLost: ' .. cause .. times)
    return 'failed'
  end
  redis.call('HSET', hash, 'losses', state.losses + 1, 'crashes', crashes)
  return requeue(id, job, state, now + backoff(id, crashes), ''), crashes
end

-- Makes a group of the jobs that a lost worker held. All are marked when the first is reaped,
-- since their leases expire at different times. A job remembers its last eight groups.
local function group_together(deliveries)
  local group = string.match(deliveries[1].lease, ' (%S+) ')
  for _, each in ipairs(deliveries) do
    local groups = group .. ' ' .. string.sub(each.groups, 1, 7 * (#group + 1))
    redis.call('HSET', key.rq_job .. each.id, 'groups', groups, 'shared_lease', each.lease)
  end
end

local by_worker

-- Ends an expired lease. Returns its job's new status.
local function reap(lease, job)
  local duration, id = lease_parts(lease)
  local hash, state = key.rq_job .. id, read_state(id)
  by_worker = by_worker or deliveries_by_worker()
  local together = by_worker[state.worker] or {}
  if #together > 1 and redis.call('HGET', hash, 'shared_lease') ~= lease then
    group_together(together)
    by_worker[state.worker] = nil
  end
  local shared_lease, started_at = unpack(redis.call('HMGET', hash, 'shared_lease', 'started_at'))
  local renewed = redis.call('ZSCORE', key.leases, lease) - duration
  -- Before the job can end: a run gets its lifetime only if no lease owns it.
  redis.call('ZREM', key.leases, lease)
  redis.call('ZREM', key.rq_wip .. job.queue, id)
  local status, crashes =
    lose(id, job, state, state.worker .. ' stopped renewing its lease', shared_lease == lease)
  if crashes and crashes >= FINAL_CRASH - 1 then
    -- Its next crash must be its own. It runs alone until it has well outlived this delivery.
    local lived = math.max(renewed - parse_rq_time(started_at), 0)
    redis.call('HSET', hash, 'alone', digits(2 * lived + 5000))
  end
  return status
end
