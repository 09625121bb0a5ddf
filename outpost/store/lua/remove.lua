-- Removes stored schedules, and returns the names of those that existed. Their history goes once
-- their last job has ended.
-- ARGV: names...
-- uses: changes

local removed = {}
for _, name in ipairs(ARGV) do
  if redis.call('HDEL', key.revisions, name) == 1 then
    undefine(name)
    redis.call('ZADD', key.retired, 0, name)
    removed[#removed + 1] = name
  end
end
announce(removed)
return removed
