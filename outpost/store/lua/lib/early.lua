-- uses: queue

-- RQ's tools queue a job without knowing what it waits for. If its time or its turn under an
-- overlap policy has not come, this sends it back to wait. Returns whether it did.
local function put_back_if_early(id, job)
  if job.overlap ~= '' and (redis.call('LPOS', key.line .. job.name, id) or 0) > 0 then
    redis.call('HSET', key.rq_job .. id, 'status', 'deferred')
    return true
  end
  local due = math.max(job.due, tonumber(redis.call('ZSCORE', key.delayed, id)) or 0)
  redis.call('ZREM', key.delayed, id)
  if due > now then dispatch(id, job.queue, due) end
  return due > now
end
