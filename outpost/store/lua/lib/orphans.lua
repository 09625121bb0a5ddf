-- A stock RQ worker takes a job off its queue some time before it starts it. If it dies between
-- the two, the job is an orphan. A healthy worker's job looks the same for a moment, so the job is
-- first watched, and requeue_orphans.lua acts only if nothing has happened to it for a while.
-- uses: clock

-- A word that changes whenever a job is queued, started or ended, then the job's id.
local function orphan_member(id)
  local f = redis.call('HMGET', key.rq_job .. id, 'status', 'enqueued_at', 'started_at')
  return string.format('%s/%s/%s %s', f[1] or '', f[2] or '', f[3] or '', id)
end

local function watch_orphan(id)
  redis.call('ZADD', key.orphans, 'NX', digits(now), orphan_member(id))
end
