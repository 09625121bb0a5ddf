-- Writes fields of a run, if the lease still owns it.
-- Returns 0 if it does not, 1 if written, 2 if written and the job is to be cancelled.
-- ARGV: lease, job id, run id, '1' to forgive the job's crashes, how many fields to delete, those
--       fields, then fields and values

local lease, run, deleted = ARGV[1], key.run .. ARGV[3], tonumber(ARGV[5])
if not redis.call('ZSCORE', key.leases, lease) or redis.call('HGET', run, 'owner') ~= lease then
  return 0
end
-- A delete first, so that workers can drain a full Redis.
redis.call('HDEL', run, '', unpack(ARGV, 6, 5 + deleted))
if #ARGV > 5 + deleted then redis.call('HSET', run, unpack(ARGV, 6 + deleted)) end
if ARGV[4] == '1' then redis.call('HDEL', key.rq_job .. ARGV[2], 'crashes', 'alone') end
return 1 + redis.call('HEXISTS', key.rq_job .. ARGV[2], 'cancel')
