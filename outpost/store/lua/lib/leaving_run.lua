-- uses: runs

-- Starts the lifetime of the job's run. Returns whether the entry now decides it.
local function leave_run(id, job, state, lifetime)
  local run = run_key(job.name, job.slot, job.run_id)
  local created = redis.call('HGET', run, 'created')
  if not created then return false end
  if job.owns_run == 1 and job.origin ~= 'one-off' then return true end
  if (state.opened or redis.call('TTL', run) < 0) and not run_is_needed(run, id) then
    -- A run that is older than the job was not made for it, though it has the job's id.
    local own = job.owns_run == 1 and tonumber(created) >= job.published
    redis.call('EXPIRE', run, own and lifetime or job.keep_run)
  end
  return false
end
