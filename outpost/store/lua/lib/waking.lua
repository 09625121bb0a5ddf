-- Announces new work to idle workers. `length` is the queue's with it, or 0 for a delayed job.
local function wake(queue, jobs, length)
  local list = key.wake .. queue
  local room = 64 - redis.call('LLEN', list)
  -- Nobody has looked since the jobs before these were announced.
  if room <= 0 and length > jobs then return end
  for _ = 1, math.min(jobs, room) do redis.call('RPUSH', list, '1') end
  redis.call('SADD', key.rq_queues, key.rq_queue .. queue)
  redis.call('SADD', key.queues, queue)
  redis.call('SET', key.format, fixed.format, 'NX')
end
