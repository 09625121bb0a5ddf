-- uses: clock

local function run_key(name, slot, run_id)
  return key.run .. (run_id ~= '' and run_id or name .. ':' .. timestamp(slot, 'Z'))
end

-- A run is owned for exactly as long as its owner's lease exists.
local function run_is_owned(run)
  local owner = redis.call('HGET', run, 'owner')
  return owner and redis.call('ZSCORE', key.leases, owner)
end

-- Whether a job has opened its run and has not ended, so that it may be delivered again.
local function will_resume(id)
  local state = redis.call('HMGET', key.rq_job .. id, 'opened', 'entry')
  return state[1] and not state[2]
end

-- Whether a job other than this one is running the run, or is between two deliveries of it.
local function run_is_needed(run, id)
  local last_id = redis.call('HGET', run, 'job')
  return run_is_owned(run) or (last_id and last_id ~= id and will_resume(last_id))
end
