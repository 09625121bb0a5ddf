-- Extends leases. An expired one is still good until it is reaped.
-- Returns for each: 0 if lost, 1 if held, 2 if held and the job is to be cancelled.
-- ARGV: leases...
-- uses: clock

local reply = {}
for i, lease in ipairs(ARGV) do
  reply[i] = redis.call('ZREM', key.leases, lease)
  if reply[i] == 1 then
    local duration, id = string.match(lease, '^(%d+) %S+ (.*)$')
    redis.call('ZADD', key.leases, now + duration, lease)
    local state = redis.call('HMGET', key.rq_job .. id, 'status', 'cancel')
    if state[2] or not state[1] or state[1] == 'canceled' then reply[i] = 2 end
  end
end
return reply
