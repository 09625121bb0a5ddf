-- uses: history queue

local function read_job(id)
  local marker = redis.call('GET', key.marker .. id)
  return marker and cjson.decode(marker)
end

-- What changes while a job is in flight is kept in RQ's hash, and goes with it.
local function read_state(id)
  local f = redis.call('HMGET', key.rq_job .. id,
    'status', 'started', 'worker_name', 'failures', 'losses', 'cancel', 'opened')
  return {status = f[1], started = tonumber(f[2]) or 0, worker = f[3] or '',
    failures = tonumber(f[4]) or 0, losses = tonumber(f[5]) or 0, opened = f[7],
    cancel = f[6] or (f[1] == 'canceled' and 'cancelled through RQ')}
end

-- Hands the overlap guard to the next job in line.
local function leave_line(id, job)
  local line = key.line .. job.name
  if redis.call('LINDEX', line, 0) ~= id then
    redis.call('LREM', line, -1, id)
    return
  end
  redis.call('LPOP', line)
  local next_id = redis.call('LINDEX', line, 0)
  -- One that has vanished stays first until housekeeping ends it, which passes the guard on.
  if next_id and redis.call('HGET', key.rq_job .. next_id, 'status') == 'deferred' then
    local next_job = read_job(next_id)
    if next_job then dispatch(next_id, next_job.queue, next_job.due) end
  end
end

-- Starts the lifetime of the job's run. Returns whether the entry now decides it.
local function leave_run(job, state, lifetime)
  local run = run_key(job.name, job.slot, job.run_id)
  if redis.call('EXISTS', run) == 0 then return false end
  if job.owns_run == 1 and job.origin ~= 'one-off' then return true end
  if (state.opened or redis.call('TTL', run) < 0) and not run_is_owned(run) then
    redis.call('EXPIRE', run, job.owns_run == 1 and lifetime or job.keep_run)
  end
  return false
end

-- The one way a job ends. Returns its packed entry, or false if it had ended already.
local function conclude(id, job, state, status, reason, result, err, traceback)
  local member = job.name .. ' ' .. id
  if redis.call('ZREM', key.flight, member) == 0 then return false end
  if job.mode == 'plain' then redis.call('ZREM', key.flight_plain, member) end
  local failed, hash = status == 'failed', key.rq_job .. id
  local lifetime = failed and job.keep_failed or job.keep_ended
  local holds = (failed and job.origin ~= 'one-off') and 1 or 0
  if (state.opened or status ~= 'success') and leave_run(job, state, lifetime) then
    holds = holds + 2
  end
  local of_slot = job.origin == 'schedule' or job.origin == 'backfill'
  local attempts = state.started == 0 and 0 or state.failures + state.losses + 1
  local packed = record(job.name, {holds, status, job.origin, job.slot, 0, 1, of_slot and '' or id,
    job.run_id, job.handler, job.published, state.started, now, attempts, state.worker,
    reason or '', result or '', err or '', traceback or ''}, job.keep, job.previous)

  if status == 'cancelled' then
    redis.call('HSET', hash, 'status', 'canceled', 'ended_at', rq_now(), 'entry', packed, 'cancel', '1')
  else
    redis.call('HSET', hash, 'status', failed and 'failed' or 'finished', 'ended_at', rq_now(), 'entry', packed)
    redis.call('ZADD', (failed and key.rq_failed or key.rq_finished) .. job.queue, time[1] + lifetime, id)
  end
  redis.call('EXPIRE', hash, lifetime)
  redis.call('EXPIRE', key.marker .. id, lifetime)
  if job.overlap ~= '' then leave_line(id, job) end
  return packed
end

-- A final failure that no handler's process saw waits for a worker with an on_error hook.
local function fail_unheard(id, job, state, err)
  local packed = conclude(id, job, state, 'failed', '', '', err)
  if not packed then return end
  redis.call('HSET', key.rq_job .. id, 'exc_info', err)
  local list = key.unheard .. job.queue
  redis.call('RPUSH', list, job.name .. ' ' .. packed)
  redis.call('LTRIM', list, -1000, -1)
  redis.call('EXPIRE', list, 3600)
end

-- Sends a job whose lease has ended back for another delivery. Returns its new status.
local function requeue(id, job, state, due, note)
  if state.cancel or not state.status then
    conclude(id, job, state, 'cancelled', state.cancel or 'its RQ job was deleted')
    return 'cancelled'
  end
  if job.mode ~= '' then
    conclude(id, job, state, 'cancelled', 'its process was stopped')
    return 'cancelled'
  end
  redis.call('HSET', key.rq_job .. id, 'note', note)
  -- A stock worker that lost its work horse has filed the job as failed.
  redis.call('ZREM', key.rq_failed .. job.queue, id)
  dispatch(id, job.queue, due, 'LPUSH')
  return 'queued'
end

-- The job's process died or fell silent. The third time, or the first if it ran in place, is final.
local function lose(id, job, state, cause)
  if state.status and not state.cancel and (state.losses >= 2 or job.mode ~= '') then
    local times = state.losses > 0 and ' (' .. state.losses + 1 .. ' times in all)' or ''
    fail_unheard(id, job, state, 'WorkerLost: ' .. cause .. times)
    return 'failed'
  end
  if state.status then redis.call('HINCRBY', key.rq_job .. id, 'losses', 1) end
  return requeue(id, job, state, 0, '')
end
