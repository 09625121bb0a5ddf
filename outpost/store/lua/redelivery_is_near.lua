-- Returns 1 if a worker that got no job has work to wait for: a job that it has held back, a queue
-- that it may not serve just now, or a crashed job whose backoff is nearly over.
-- ARGV: worker, queues
-- uses: clock

if redis.call('EXISTS', key.held .. ARGV[1]) == 1 then return 1 end
local queues = {}
for queue in string.gmatch(ARGV[2], '%S+') do
  if redis.call('LLEN', key.rq_queue .. queue) > 0 then return 1 end
  queues[queue] = true
end
for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.delayed, '-inf', now + 10000, 'LIMIT', 0, 500)) do
  local queue, crashes = unpack(redis.call('HMGET', key.rq_job .. id, 'origin', 'crashes'))
  if crashes and queues[queue] then return 1 end
end
return 0
