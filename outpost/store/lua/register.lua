-- Writes definitions. Returns how many changed, then each one's `since` record and cursor, or
-- false for a name that belongs to the other source.
-- The mode is 'stored', 'code', 'again' (after a restart of Redis: only fill in what is gone), or
-- 'introduce' (for a manual run: only define it if it is unknown, and start no catch-up).
-- ARGV: mode, now or '', roster, then for each: name, definition, revision, notify, enabled,
--       since if it is new or '', its latest slot
-- uses: changes

local mode, roster = ARGV[1], ARGV[3]
now = tonumber(ARGV[2]) or now
local reply, changed = {0}, {}

local function belongs_elsewhere(name, old, old_revision)
  if mode ~= 'stored' then return old_revision end
  return old and not old_revision and not redis.call('ZSCORE', key.retired, name)
end

-- The record is "since\nslots", followed by the same two lines for the trigger before.
local function take_over(name, slots, first_since, latest)
  local record = redis.call('HGET', key.since, name)
  if record then
    local held, held_slots = string.match(record, '^(%d+\n([^\n]*))')
    if held_slots == slots or mode == 'again' then return record end
    record = string.format('%d\n', now) .. slots .. '\n' .. held
  else
    local since = tonumber(first_since) or now
    record = string.format('%d\n', since) .. slots
    -- Earlier slots in the window were not missed: the schedule did not exist.
    redis.call('HSETNX', key.cursors, name, math.max(since, tonumber(latest)) - 1)
  end
  redis.call('HSET', key.since, name, record)
  return record
end

local function write(name, old, definition, revision, notify, enabled)
  redis.call('HSET', key.definitions, name, definition)
  redis.call('ZADD', key.names, 0, name)
  if revision ~= '' then redis.call('HSET', key.revisions, name, revision) end
  if notify ~= '' then
    redis.call('HSET', key.notify, name, notify)
  elseif old then
    redis.call('HDEL', key.notify, name)
  end
  -- An operator's switch stands until the definition's own `enabled` changes.
  local was_enabled = true
  if old and string.find(old, '"enabled":false', 1, true) then
    local readable, fields = pcall(cjson.decode, string.match(old, '\n(.*)$'))
    was_enabled = not (readable and fields.enabled == false)
  end
  if enabled ~= was_enabled then set_enabled(name, enabled) end
  changed[#changed + 1] = name
end

redis.call('SET', key.format, fixed.format, 'NX')
for i = 4, #ARGV, 7 do
  local name, definition, revision, notify = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local old = redis.call('HGET', key.definitions, name)
  local old_revision = old and redis.call('HGET', key.revisions, name)
  if belongs_elsewhere(name, old, old_revision) then
    reply[#reply + 1] = false
  elseif mode == 'introduce' then
    if not old then
      write(name, old, definition, revision, notify, ARGV[i + 4] == '1')
      redis.call('ZADD', key.retired, now + fixed.forget_after, name)
    end
    reply[#reply + 1] = {'', false}
  else
    -- Under the name of a retired schedule, a stored one is still new.
    if mode == 'stored' and old and not old_revision then redis.call('HDEL', key.since, name) end
    local record = take_over(name, string.match(definition, '^[^\n]*'), ARGV[i + 5], ARGV[i + 6])
    if not old or (mode ~= 'again' and (old ~= definition or (old_revision or '') ~= revision
      or (redis.call('HGET', key.notify, name) or '') ~= notify)) then
      write(name, old, definition, revision, notify, ARGV[i + 4] == '1')
    end
    redis.call('ZREM', key.retired, name)
    if roster ~= '' then redis.call('SADD', key.roster .. roster, name) end
    reply[#reply + 1] = mode == 'stored' and 1 or {record, redis.call('HGET', key.cursors, name)}
  end
end
announce(changed)
reply[1] = #changed
return reply
