-- uses: queue taking_off

-- The way of a new job that has a policy. Returns its claim, if a holder is given.
local function admit(id, job, holder, worker)
  take_off(id, job)
  if job.mode == 'plain' then
    redis.call('HSET', key.rq_job .. id, 'result_ttl', job.keep_ended, 'failure_ttl', job.keep_failed)
  end
  local line = key.line .. job.name
  if job.overlap == 'replace' and job.origin ~= 'backfill' and redis.call('EXISTS', line) == 1 then
    -- uses: cancelling
    -- It goes second in line, where the next replacement will find it. Backfills keep their turn.
    local ahead = redis.call('LRANGE', line, 0, 1)
    redis.call('LINSERT', line, 'AFTER', ahead[1], id)
    redis.call('HSET', key.rq_job .. id, 'status', 'deferred')
    for rank = #ahead, 1, -1 do
      local earlier_job = read_job(ahead[rank])
      if earlier_job and (rank == 1 or earlier_job.origin ~= 'backfill') then
        cancel(ahead[rank], earlier_job, 'replaced by ' .. id)
      end
    end
    return false
  end
  if not join_line(id, job) then return false end
  if holder ~= '' then
    -- uses: lease
    wake(job.queue, 0, 0)
    return grant(id, read_claim(id), holder, worker)
  end
  dispatch(id, job.queue, job.due)
  return false
end
