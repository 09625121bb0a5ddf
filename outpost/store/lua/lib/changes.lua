-- uses: clock

-- Tells the processes that hold definitions in memory which ones to read again.
local function announce(names)
  if #names == 0 then return end
  redis.call('RPUSH', key.changes, unpack(names))
  redis.call('LTRIM', key.changes, -50000, -1)
  redis.call('INCRBY', key.change_count, #names)
end

-- Keeps a span that is about to be overwritten for as long as slots in it may lack an outcome.
local function remember_span(name, span)
  local cursor, open = tonumber(redis.call('HGET', key.cursors, name)) or math.huge, {}
  local spans = (redis.call('HGET', key.disabled_before, name) or '') .. span
  for each, to in string.gmatch(spans, '(%d+ (%d+))') do
    if tonumber(to) > cursor then open[#open + 1] = each .. ' ' end
  end
  if #open == 0 then return redis.call('HDEL', key.disabled_before, name) end
  local first = math.max(#open - fixed.changes_kept + 1, 1)
  redis.call('HSET', key.disabled_before, name, table.concat(open, '', first))
end

-- Returns whether that changed anything.
local function set_enabled(name, enabled)
  local from, to = string.match(redis.call('HGET', key.disabled, name) or '', '^(%d+) (%d*)$')
  if enabled == (to ~= '') then return false end
  if from and not enabled then remember_span(name, from .. ' ' .. to) end
  local span = enabled and string.format('%s %d', from, now) or string.format('%d ', now)
  redis.call('HSET', key.disabled, name, span)
  return true
end

local function undefine(name)
  redis.call('ZREM', key.names, name)
  for _, hash in ipairs({key.definitions, key.revisions, key.versions, key.winners, key.since,
    key.notify, key.cursors, key.local_cursors, key.ahead, key.disabled, key.disabled_before,
    key.switches, key.trouble}) do
    redis.call('HDEL', hash, name)
  end
end
