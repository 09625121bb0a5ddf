-- uses: ending

-- Ends a waiting job, or asks the holder of a running one to. Returns what became of it.
local function cancel(id, job, reason)
  local hash = key.rq_job .. id
  local state = read_state(id)
  local fence = redis.call('HGET', hash, 'fence')
  if fence and redis.call('ZSCORE', key.leases, fence) then
    redis.call('HSET', hash, 'cancel', reason)
    return 'running'
  end
  local waiting = state.status == 'deferred' or redis.call('ZREM', key.delayed, id) == 1
    or redis.call('LREM', key.rq_queue .. job.queue, 1, id) == 1
  if job.mode == 'plain' and state.status and not waiting then return 'out of reach' end
  conclude(id, job, state, 'cancelled', reason)
  return 'cancelled'
end
