-- Returns 'unknown', 'ended', 'cancelled', 'running' or 'out of reach'.
-- ARGV: job id, reason
-- uses: cancelling

-- A delete first, so that a full Redis can be relieved.
redis.call('ZREM', key.delayed, '')
local job = read_job(ARGV[1])
if not job then return 'unknown' end
if not redis.call('ZSCORE', key.flight, job.name .. ' ' .. ARGV[1]) then return 'ended' end
return cancel(ARGV[1], job, ARGV[2])
