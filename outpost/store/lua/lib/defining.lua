-- uses: changes

-- The record is "since\nslots", followed by the same two lines for earlier triggers, the latest
-- first. Those are kept for as long as their slots may lack an outcome.
local function with_new_trigger(name, record, slots, from)
  local cursor = tonumber(redis.call('HGET', key.cursors, name)) or 0
  local triggers, ended, size = {digits(from) .. '\n' .. slots}, math.huge, 0
  for trigger, since in string.gmatch(record, '((%d+)\n[^\n]*)') do
    if ended <= cursor + 1 or #triggers > fixed.changes_kept or size > 2 ^ 20 then break end
    triggers[#triggers + 1] = trigger
    ended, size = tonumber(since), size + #trigger
  end
  return table.concat(triggers, '\n')
end

-- Makes the definition's trigger the present one, from that instant if it replaces another.
-- Returns the `since` record.
local function take_over(name, definition, from, since_if_new, latest)
  local slots, record = string.match(definition, '^[^\n]*'), redis.call('HGET', key.since, name)
  if not record then
    local since = tonumber(since_if_new) or now
    record = digits(since) .. '\n' .. slots
    -- Earlier slots in the window were not missed: the schedule did not exist.
    redis.call('HSETNX', key.cursors, name, digits(math.max(since, tonumber(latest)) - 1))
  elseif string.match(record, '^%d+\n([^\n]*)') == slots then
    return record
  else
    record = with_new_trigger(name, record, slots, from)
  end
  redis.call('HSET', key.since, name, record)
  return record
end

local function says_enabled(definition)
  if not (definition and string.find(definition, '"enabled":false', 1, true)) then return true end
  local readable, fields = pcall(cjson.decode, string.match(definition, '\n(.*)$'))
  return not (readable and fields.enabled == false)
end

local function define(name, old, definition, notify, enabled)
  redis.call('HSET', key.definitions, name, definition)
  redis.call('ZADD', key.names, '0', name)
  if notify ~= '' then
    redis.call('HSET', key.notify, name, notify)
  elseif old then
    redis.call('HDEL', key.notify, name)
  end
  -- An operator's switch stands until the definition's own `enabled` changes.
  if enabled ~= says_enabled(old) then
    set_enabled(name, enabled)
    -- A disable that the definition now agrees with is kept, in case this release is rolled back.
    if enabled or redis.call('HGET', key.switches, name) ~= '0' then
      redis.call('HDEL', key.switches, name)
    end
  end
end
