-- Leases the job that a stock RQ worker has taken off the queue and marked as started.
-- ARGV: job id, lease holder, worker
-- uses: lease

local id, lease = ARGV[1], ARGV[2] .. ' ' .. ARGV[1]
local hash = key.rq_job .. id
-- A delete first, so that workers can drain a full Redis.
redis.call('ZREM', key.leases, '')
local packed, fence, status, enqueued_at, ended_at =
  unpack(redis.call('HMGET', hash, 'entry', 'fence', 'status', 'enqueued_at', 'ended_at'))
if fence == lease then return claim_reply(id, read_claim(id)) end
-- `rq requeue` clears the time of the end.
if packed and ended_at and ended_at >= (enqueued_at or '') then
  -- It ended after RQ took it: it was cancelled, or was requeued as an orphan and ran elsewhere.
  -- RQ has overwritten the status and cleared the TTL.
  local entry = cjson.decode(packed)
  redis.call('HSET', hash, 'status', ({cancelled = 'canceled', failed = 'failed'})[entry.status] or 'finished')
  redis.call('PEXPIRE', hash, redis.call('PTTL', key.marker .. id))
  return false
end
-- It is queued if this worker was so slow that the job was requeued as an orphan. Taking it all
-- the same lets slow workers make progress, and the lease keeps the next one from running it too.
local claimed = claim(id, status == 'queued' and status or 'started', ARGV[2], ARGV[3], true)
if claimed then redis.call('HSET', hash, 'stock_lease', lease) end
return claimed
