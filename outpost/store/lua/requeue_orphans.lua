-- Requeues the watched jobs (see lib/orphans.lua) to which nothing has happened. Returns their ids.
-- ARGV: for how many milliseconds to watch a job, for how many the caller has been connected
-- uses: job early orphans

local patience, connected = tonumber(ARGV[1]), tonumber(ARGV[2])
-- A delete first, so that this runs when Redis is full.
redis.call('ZREM', key.orphans, '')

-- A stock worker with one queue moves each job to this list, which spares the wait for a sweep.
local function intermediate(queue)
  return key.rq_queue .. queue .. ':intermediate'
end

local budget = 500
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  for _, id in ipairs(budget > 0 and redis.call('LRANGE', intermediate(queue), 0, 99) or {}) do
    budget = budget - 1
    if redis.call('HGET', key.rq_job .. id, 'status') == 'queued' and read_job(id) then watch_orphan(id) end
  end
end

-- Whether a stock worker has started this job, or is alive but has stalled before starting one.
local function may_be_in_hand(id)
  local long_ago = timestamp(now - patience, '')
  for _, worker in ipairs(redis.call('SMEMBERS', key.rq_workers)) do
    local current, state, heartbeat, ours =
      unpack(redis.call('HMGET', worker, 'current_job', 'state', 'last_heartbeat', 'concurrency'))
    if current == id then return true end
    if not (current or ours) and state == 'busy' and (heartbeat or '') < long_ago then
      -- Its key outlives it by minutes, but its subscription to RQ's commands does not.
      local channel = string.gsub(worker, '^rq:worker:', 'rq:pubsub:')
      -- An ACL may refuse the question. The worker then counts as alive until its key expires.
      if redis.pcall('PUBSUB', 'NUMSUB', channel)[2] ~= 0 then return true end
    end
  end
  return false
end

local function is_orphan(id, job)
  local fence, packed = unpack(redis.call('HMGET', key.rq_job .. id, 'fence', 'entry'))
  if job.mode == '' then
    return not (fence and redis.call('ZSCORE', key.leases, fence))
      and not (packed and redis.call('HGET', key.rq_job .. id, 'status') ~= 'queued')
  end
  -- No lease keeps an RqCall from running twice, so a mistake is ruled out as far as it can be.
  -- After an outage, its worker may still be reconnecting.
  return job.mode == 'plain' and not packed and connected >= patience and not may_be_in_hand(id)
    and not redis.call('LPOS', key.rq_queue .. job.queue, id)
end

local requeued, searched = {}, 0
for _, member in ipairs(redis.call('ZRANGEBYSCORE', key.orphans, '-inf', now - patience, 'LIMIT', 0, 100)) do
  redis.call('ZREM', key.orphans, member)
  local id = string.match(member, ' (.*)$')
  local job = member == orphan_member(id) and read_job(id)
  if job and is_orphan(id, job) then
    redis.call('LREM', intermediate(job.queue), 1, id)
    redis.call('ZREM', key.rq_wip .. job.queue, id)
    redis.call('ZREM', key.rq_failed .. job.queue, id)
    redis.call('DEL', key.rq_results .. id)
    if not put_back_if_early(id, job) then dispatch(id, job.queue, 0, 'LPUSH') end
    requeued[#requeued + 1] = id
  end
  if job and job.mode == 'plain' then searched = searched + redis.call('LLEN', key.rq_queue .. job.queue) end
  if searched > 100000 then break end
end
return requeued
