local function read_job(id)
  local marker = redis.call('GET', key.marker .. id)
  return marker and cjson.decode(marker)
end

-- What changes while a job is in flight is kept in RQ's hash, and goes with it.
local function read_state(id)
  local f = redis.call('HMGET', key.rq_job .. id,
    'status', 'started', 'worker_name', 'failures', 'losses', 'cancel', 'opened', 'opened_before')
  return {status = f[1], started = tonumber(f[2]) or 0, worker = f[3] or '',
    failures = tonumber(f[4]) or 0, losses = tonumber(f[5]) or 0, opened = f[7], opened_before = f[8],
    cancel = f[6] or (f[1] == 'canceled' and 'cancelled through RQ')}
end
