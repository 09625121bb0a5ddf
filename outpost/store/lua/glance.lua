-- For each schedule: its last ended entry or '', the statuses of its latest entries separated by
-- spaces, and how many of its jobs are in flight. It stops early once it has read a lot.
-- ARGV: how many statuses, names...

local depth, reply, work = tonumber(ARGV[1]), {}, 0
local flying = redis.call('EXISTS', key.flight) == 1
for i = 2, #ARGV do
  local name = ARGV[i]
  local latest = redis.call('LRANGE', key.history .. name, 0, math.max(depth, 1) - 1)
  local statuses = {}
  for place, packed in ipairs(latest) do
    if depth > 0 then statuses[place] = string.match(packed, '^%[%d+,"(%a+)') end
    work = work + #packed + 300
  end
  local at = #reply
  reply[at + 1], reply[at + 2] = latest[1] or '', table.concat(statuses, ' ')
  reply[at + 3] = flying and redis.call('ZLEXCOUNT', key.flight, '[' .. name .. ' ', '(' .. name .. '!') or 0
  if work > 1000000 then break end
end
return reply
