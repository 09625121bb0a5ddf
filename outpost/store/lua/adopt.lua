-- Settles entries from RQ's side: jobs that a stock worker ended, or that a stock tool removed.
-- Returns the id and status of each job that it ended.
-- ARGV: for each job: its member of the flight set, start or 0, error, traceback
-- uses: lease line ending

-- A delete first, so that this runs when Redis is full.
redis.call('ZREM', key.leases, '')
local leased = {}
for _, lease in ipairs(redis.call('ZRANGE', key.leases, 0, -1)) do
  leased[select(2, lease_parts(lease))] = true
end

local function outcome(job, state, err, traceback)
  if state.status == 'finished' then return 'success' end
  if state.status == 'failed' then return 'failed', '', '', err, traceback end
  if state.status == 'canceled' or state.status == 'stopped' then
    return 'cancelled', 'cancelled through RQ'
  end
  if state.status then return nil end
  if job.mode == 'plain' then
    return 'failed', 'outcome unknown', '', 'outcome unknown: the RQ job went before it was read'
  end
  return 'cancelled', 'its RQ job was deleted'
end

local reply = {}
for i = 1, #ARGV, 4 do
  local name, id = string.match(ARGV[i], '^(%S+) (.*)$')
  local job, state = read_job(id), read_state(id)
  if not job then
    redis.call('ZREM', key.flight, ARGV[i])
    redis.call('ZREM', key.flight_plain, ARGV[i])
    leave_line(id, {'', name})
  elseif not leased[id] then
    if state.started == 0 then state.started = tonumber(ARGV[i + 1]) end
    local status, reason, result, err, traceback = outcome(job, state, ARGV[i + 2], ARGV[i + 3])
    if status and conclude(id, job, state, status, reason, result, err, traceback) then
      redis.call('ZREM', key.delayed, id)
      redis.call('ZREM', key.rq_wip .. job.queue, id)
      redis.call('PEXPIRE', key.rq_results .. id, redis.call('PTTL', key.marker .. id))
      reply[#reply + 1] = {id, status}
    end
  end
end
return reply
