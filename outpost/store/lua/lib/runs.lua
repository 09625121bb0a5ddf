-- uses: clock

local function run_key(name, slot, run_id)
  return key.run .. (run_id ~= '' and run_id or name .. ':' .. timestamp(slot, 'Z'))
end

-- A run is owned for exactly as long as its owner's lease exists.
local function run_is_owned(run)
  local owner = redis.call('HGET', run, 'owner')
  return owner and redis.call('ZSCORE', key.leases, owner)
end
