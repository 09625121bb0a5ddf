-- uses: clock job lease_parts

-- The fields in which a claim is returned to Python, and what deciding on it takes.
local function read_claim(id)
  return redis.call('HMGET', key.rq_job .. id,
    'data', 'timeout', 'failures', 'losses', 'note', 'status', 'fence', 'started', 'entry', 'origin',
    'opened', 'opened_before')
end

local function claim_reply(id, f)
  return {id, f[1], f[2], tonumber(f[3]) or 0, tonumber(f[4]) or 0, f[5] or '', now,
    (f[11] or f[12]) and 1 or 0}
end

-- The rq:wip mirror never looks expired, since stock tools fail what they find expired there.
local function grant(id, f, holder, worker)
  local lease = holder .. ' ' .. id
  redis.call('ZADD', key.leases, digits(now + string.match(holder, '%d+')), lease)
  redis.call('ZADD', key.rq_wip .. f[10], '99999999999', id)
  redis.call('HSET', key.rq_job .. id, 'status', 'started', 'started_at', rq_now(),
    'worker_name', worker, 'fence', lease, 'started', f[8] or digits(now))
  return claim_reply(id, f)
end

-- Leases a job that was taken off its queue, unless it must not run now. Then it returns false, and
-- with it true if the job was held back.
local function claim(id, expected_status, holder, worker, stock)
  local f = read_claim(id)
  if not f[1] or f[6] ~= expected_status then return false end
  if f[7] and redis.call('ZSCORE', key.leases, f[7]) then return false end
  -- The data does not tell whose job it is once a stock tool has saved it, which compresses it.
  local known = string.sub(f[1], 1, #fixed.data_prefix) == fixed.data_prefix and not (f[9] or stock)
  local job = not known and read_job(id)
  if not known and (not job or job.mode ~= '') then
    redis.call('HSET', key.rq_job .. id, 'status', 'failed', 'ended_at', rq_now(), 'exc_info',
      'An outpost worker runs only the jobs that outpost has queued for it.')
    redis.call('EXPIRE', key.rq_job .. id, 604800)
    redis.call('ZADD', key.rq_failed .. f[10], time[1] + 604800, id)
    return false
  end
  if f[9] then
    -- `rq requeue` has brought an ended job back.
    -- uses: reopening
    if not reopen(id, job) then return false end
    f = read_claim(id)
  end
  if not known then
    -- uses: early
    if put_back_if_early(id, job) then return false end
  end
  -- Only a job with losses can need isolation, and a stock worker runs every job alone.
  if f[4] and not stock then
    -- uses: isolation
    if hold_back(id, f[10], worker) then return false, true end
  end
  return grant(id, f, holder, worker)
end
