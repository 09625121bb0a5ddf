-- Writes definitions that no scheduler declares. Returns how many changed, then 1 for each, or
-- false for a name that belongs to the other source.
-- The mode is 'stored', or 'introduce' (for a manual run of a schedule from code: only define it
-- if it is unknown, and start no catch-up).
-- ARGV: mode, now or '', then for each: name, definition, revision, notify, enabled,
--       since if it is new or ''
-- uses: defining

now = tonumber(ARGV[2]) or now
local reply, changed = {0}, {}

local function introduce(name, old, old_revision, definition, _, notify, enabled)
  if old then return not old_revision and 1 end
  define(name, old, definition, notify, enabled == '1')
  redis.call('ZADD', key.retired, now + fixed.forget_after, name)
  changed[#changed + 1] = name
  return 1
end

local function store(name, old, old_revision, definition, revision, notify, enabled, since)
  if old and not old_revision then
    if not redis.call('ZSCORE', key.retired, name) then return false end
    -- Under the name of a retired schedule, a stored one is still new.
    for _, hash in ipairs({key.since, key.versions, key.winners}) do redis.call('HDEL', hash, name) end
  end
  take_over(name, definition, now, since, 0)
  if old ~= definition or old_revision ~= revision
    or (redis.call('HGET', key.notify, name) or '') ~= notify then
    define(name, old, definition, notify, enabled == '1')
    redis.call('HSET', key.revisions, name, revision)
    changed[#changed + 1] = name
  end
  redis.call('ZREM', key.retired, name)
  return 1
end

redis.call('SET', key.format, fixed.format, 'NX')
local write = ARGV[1] == 'stored' and store or introduce
for i = 3, #ARGV, 6 do
  local old = redis.call('HGET', key.definitions, ARGV[i])
  local old_revision = old and redis.call('HGET', key.revisions, ARGV[i])
  reply[#reply + 1] = write(ARGV[i], old, old_revision, unpack(ARGV, i + 1, i + 5))
end
announce(changed)
reply[1] = #changed
return reply
