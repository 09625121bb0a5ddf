-- uses: clock waking

-- Puts a job on its queue, or in the delayed set until it is due. Every return clears both TTLs.
local function dispatch(id, queue, due, push)
  local hash = key.rq_job .. id
  redis.call('PERSIST', hash)
  redis.call('PERSIST', key.marker .. id)
  if due > now then
    redis.call('HSET', hash, 'status', 'scheduled')
    redis.call('ZADD', key.delayed, due, id)
    wake(queue, 1, 0)
  else
    redis.call('HSET', hash, 'status', 'queued', 'enqueued_at', rq_now())
    wake(queue, 1, redis.call(push or 'RPUSH', key.rq_queue .. queue, id))
  end
end

-- A job that has crashed goes first, as it does when it has no backoff.
local function end_delay(id)
  redis.call('ZREM', key.delayed, id)
  local state = redis.call('HMGET', key.rq_job .. id, 'origin', 'status', 'losses')
  if state[1] and state[2] ~= 'canceled' then dispatch(id, state[1], 0, state[3] and 'LPUSH') end
end

-- Queues some of the delayed jobs that are due. Returns the milliseconds until the next, or -1.
local function promote()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', key.delayed, '-inf', now, 'LIMIT', 0, 200)) do
    end_delay(id)
  end
  local due = redis.call('ZRANGE', key.delayed, 0, 0, 'WITHSCORES')[2]
  return due and math.max(due - now, 0) or -1
end
