-- uses: runs

local function slot_id(name, slot)
  return 'schedule:' .. name .. ':' .. timestamp(slot, 'Z')
end

-- Deletes what was kept only for the sake of an entry that has left the history.
local function evict(name, packed)
  local entry = cjson.decode(packed)
  if entry.holds == 0 then return end
  local id = entry.job_id ~= '' and entry.job_id or slot_id(name, entry.slot)
  local state = redis.call('HMGET', key.rq_job .. id, 'origin', 'entry', 'status')
  if state[1] and (state[2] ~= packed or state[3] == 'queued') then return end
  if state[1] and entry.holds % 2 == 1 then
    redis.call('DEL', key.rq_job .. id, key.marker .. id, key.rq_results .. id)
    redis.call('ZREM', key.rq_failed .. state[1], id)
  end
  if entry.holds >= 2 then
    local run = run_key(name, entry.slot, entry.run_id)
    if not run_is_needed(run, id) then redis.call('UNLINK', run) end
  end
end
