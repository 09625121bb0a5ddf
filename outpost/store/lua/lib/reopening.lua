-- uses: job retracting runs taking_off

-- Removes the traces of a job's last ending, before it runs again under the same id.
local function unend(id, job)
  local hash = key.rq_job .. id
  local packed, opened = unpack(redis.call('HMGET', hash, 'entry', 'opened'))
  -- The job's run stays, and the next worker must know to look at it.
  if opened then redis.call('HSET', hash, 'opened_before', '1') end
  redis.call('HDEL', hash, 'entry', 'started', 'started_at', 'ended_at', 'worker_name', 'failures',
    'losses', 'cancel', 'opened', 'note', 'fence', 'exc_info', 'last_error',
    'crashes', 'groups', 'alone', 'held_since')
  if packed then retract(job.name, packed) end
  redis.call('DEL', key.rq_results .. id)
  redis.call('ZREM', key.rq_failed .. job.queue, id)
  redis.call('ZREM', key.rq_finished .. job.queue, id)
end

-- Puts an ended job back in flight. Returns whether it may go now.
local function reopen(id, job)
  unend(id, job)
  redis.call('PERSIST', key.rq_job .. id)
  redis.call('PERSIST', key.marker .. id)
  redis.call('PERSIST', run_key(job.name, job.slot, job.run_id))
  take_off(id, job)
  return join_line(id, job)
end
