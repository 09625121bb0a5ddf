-- uses: history job

-- The one way a job ends. Returns its packed entry, or false if it had ended already.
local function conclude(id, job, state, status, reason, result, err, traceback)
  local member = job.name .. ' ' .. id
  if redis.call('ZREM', key.flight, member) == 0 then return false end
  if job.mode == 'plain' then redis.call('ZREM', key.flight_plain, member) end
  local failed, hash = status == 'failed', key.rq_job .. id
  local lifetime = failed and job.keep_failed or job.keep_ended
  local holds = (failed and job.origin ~= 'one-off') and 1 or 0
  if state.opened or state.opened_before or status ~= 'success' then
    -- uses: leaving_run
    if leave_run(id, job, state, lifetime) then holds = holds + 2 end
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
    redis.call('ZADD', (failed and key.rq_failed or key.rq_finished) .. job.queue, digits(time[1] + lifetime), id)
  end
  if failed then
    -- uses: retry_policy
    keep_retry(id)
  end
  lifetime = digits(lifetime)
  redis.call('EXPIRE', hash, lifetime)
  redis.call('EXPIRE', key.marker .. id, lifetime)
  if job.overlap ~= '' then
    -- uses: line
    leave_line(id, job)
  end
  return packed
end
