-- Settles entries from RQ's side: jobs that a stock worker ended, or that a stock tool removed.
-- Returns the id and status of each job that it ended or requeued.
-- ARGV: for each job: its member of the flight set, start or 0, error, traceback
-- uses: crashes line orphans

-- A delete first, so that this runs when Redis is full.
redis.call('ZREM', key.leases, '')
local leased = {}
for _, lease in ipairs(redis.call('ZRANGE', key.leases, 0, -1)) do
  leased[select(2, lease_parts(lease))] = true
end

-- RQ's own clean-up fails the jobs that a dead worker had taken and not started.
local function failed_as_orphan(job, state, err)
  if state.status ~= 'failed' then return false end
  local stuck = err == 'Job was stuck in intermediate queue.'
  if job.mode == 'plain' then return stuck and state.started == 0 end
  return stuck or string.find(err, '^Moved to FailedJobRegistry, due to AbandonedJobError')
end

-- Its work horse died before it had a lease, so no reaping will deliver it again.
local function crashed_unleased(job, state, err)
  return job.mode == '' and state.status == 'failed' and string.find(err, '^Work%-horse terminated')
end

-- RQ's error does not say that the worker has the wrong serializer.
local function with_remedy(job, err)
  if not string.find(err, '^rq%.exceptions%.DeserializationError') then return err end
  if job.mode == 'plain' then
    return err .. ': the stock worker could not read this RqCall. It must run without --serializer, '
      .. 'and be able to import the classes of the arguments'
  end
  return err .. ': the stock worker could not read this job. '
    .. 'Start it with --serializer rq.serializers.JSONSerializer, then retry the job'
end

local function outcome(job, state, err, traceback)
  if state.status == 'finished' then return 'success' end
  if state.status == 'failed' then return 'failed', '', '', with_remedy(job, err), traceback end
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
  if state.started == 0 then state.started = tonumber(ARGV[i + 1]) end
  if not job then
    redis.call('ZREM', key.flight, ARGV[i])
    redis.call('ZREM', key.flight_plain, ARGV[i])
    leave_line(id, {'', name})
  elseif not leased[id] and failed_as_orphan(job, state, ARGV[i + 2]) then
    watch_orphan(id)
  elseif not leased[id] and crashed_unleased(job, state, ARGV[i + 2]) then
    redis.call('ZREM', key.delayed, id)
    reply[#reply + 1] = {id, (lose(id, job, state, ARGV[i + 2]))}
  elseif not leased[id] then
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
