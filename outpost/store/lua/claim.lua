-- Leases the job that a stock RQ worker has taken off the queue and marked as started.
-- ARGV: job id, lease holder, worker
-- uses: lease

local id = ARGV[1]
local hash = key.rq_job .. id
redis.call('ZREM', key.delayed, id)
local state = redis.call('HMGET', hash, 'entry', 'cancel', 'fence')
if state[3] == ARGV[2] .. ' ' .. id then return claim_reply(id, read_claim(id)) end
if state[1] and state[2] then
  -- Cancelled just after RQ took it. RQ has overwritten the status and cleared the TTL.
  redis.call('HSET', hash, 'status', 'canceled')
  redis.call('PEXPIRE', hash, redis.call('PTTL', key.marker .. id))
  return false
end
return claim(id, 'started', ARGV[2], ARGV[3])
