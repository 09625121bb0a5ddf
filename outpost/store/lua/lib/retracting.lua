-- uses: history

-- Takes an entry back, when its slot is about to get another outcome.
local function retract(name, packed)
  local entry = cjson.decode(packed)
  if redis.call('LREM', history_key(name, entry.status), 1, packed) == 1 then
    redis.call('HINCRBY', key.totals .. entry.status, name, -1)
  end
end
