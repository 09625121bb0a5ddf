-- Reads the next page of jobs in flight, and returns those that have ended on RQ's side.
-- ARGV: the set to read
-- uses: clock

local set = ARGV[1]
local from = redis.call('HGET', key.sweep, set)
redis.call('HDEL', key.sweep, set)
local page = redis.call('ZRANGEBYLEX', set, from and '(' .. from or '-', '+', 'LIMIT', 0, 500)
if #page == 500 then redis.call('HSET', key.sweep, set, page[500]) end

local in_flight = {queued = true, started = true, scheduled = true, deferred = true}
local ended = {}
for _, member in ipairs(page) do
  local id = string.match(member, ' (.*)$')
  if not in_flight[redis.call('HGET', key.rq_job .. id, 'status')] then ended[#ended + 1] = member end
end
return ended
