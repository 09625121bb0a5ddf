-- uses: clock

-- Tells the processes that hold definitions in memory which ones to read again.
local function announce(names)
  if #names == 0 then return end
  redis.call('RPUSH', key.changes, unpack(names))
  redis.call('LTRIM', key.changes, -50000, -1)
  redis.call('INCRBY', key.change_count, #names)
end

-- Returns whether that changed anything.
local function set_enabled(name, enabled)
  local from, to = string.match(redis.call('HGET', key.disabled, name) or '', '^(%d+) (%d*)$')
  if enabled == (to ~= '') then return false end
  local span = enabled and string.format('%s %d', from, now) or string.format('%d ', now)
  redis.call('HSET', key.disabled, name, span)
  return true
end

local function undefine(name)
  redis.call('ZREM', key.names, name)
  for _, hash in ipairs({key.definitions, key.revisions, key.since, key.notify, key.cursors,
    key.ahead, key.disabled, key.trouble}) do
    redis.call('HDEL', hash, name)
  end
end
