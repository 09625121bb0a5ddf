-- Reaps expired leases, queues the delayed jobs that are due, and trims RQ's registries.
-- Returns the reaped jobs with their new status, and the milliseconds until there is more to do.
-- ARGV: now or '', for how many milliseconds the caller has been connected without a break
-- uses: crashes

now = tonumber(ARGV[1]) or now
local reaped, more = {}, false
-- A delete first, so that this runs when Redis is full.
redis.call('ZREM', key.leases, '')

for _, lease in ipairs(redis.call('ZRANGEBYSCORE', key.leases, '-inf', now)) do
  local duration, id = lease_parts(lease)
  local job = tonumber(duration) <= tonumber(ARGV[2]) and (read_job(id) or {})
  if job and job.mode ~= 'pinned' then
    if job.name then
      reaped[#reaped + 1] = {id, reap(lease, job)}
    else
      redis.call('ZREM', key.leases, lease)
    end
    redis.call('HDEL', key.rq_job .. id, 'fence')
    more = #reaped == 100
    if more then break end
  end
end

local wait = promote()

local budget = 2000
for _, queue in ipairs(redis.call('SMEMBERS', key.queues)) do
  for _, registry in ipairs({key.rq_finished .. queue, key.rq_failed .. queue}) do
    local expired = math.min(redis.call('ZCOUNT', registry, 0, time[1]), budget)
    if expired > 0 then budget = budget - redis.call('ZREMRANGEBYRANK', registry, 0, expired - 1) end
  end
end
return {reaped, (more or budget == 0) and 0 or wait}
