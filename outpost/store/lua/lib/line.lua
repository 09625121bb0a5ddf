-- uses: job queue

-- Hands the overlap guard to the next job in line.
local function leave_line(id, job)
  local line = key.line .. job.name
  if redis.call('LINDEX', line, 0) ~= id then
    redis.call('LREM', line, 1, id)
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
