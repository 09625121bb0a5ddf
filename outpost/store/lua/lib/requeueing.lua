-- uses: ending queue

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
  if state.losses > 0 then redis.call('HDEL', key.rq_job .. id, 'alone') end
  -- A stock worker that lost its work horse has filed the job as failed.
  redis.call('ZREM', key.rq_failed .. job.queue, id)
  dispatch(id, job.queue, due, 'LPUSH')
  return 'queued'
end
