-- Takes the overlap guard, or a place in line for it. Returns whether the job may go now.
local function join_line(id, job)
  if job.overlap == '' or redis.call('RPUSH', key.line .. job.name, id) == 1 then return true end
  redis.call('HSET', key.rq_job .. id, 'status', 'deferred')
  return false
end

local function take_off(id, job)
  redis.call('ZADD', key.flight, 0, job.name .. ' ' .. id)
  if job.mode == 'plain' then redis.call('ZADD', key.flight_plain, 0, job.name .. ' ' .. id) end
end
