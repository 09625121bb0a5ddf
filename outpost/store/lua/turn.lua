-- A worker's turn: report on the job it holds, if any, and take the next, if it wants one.
-- Returns the reported job's status ('' if the lease was lost), and a claim or else the
-- milliseconds until a job may be due (-1 for none).
-- ARGV: new lease holder or '', worker, queues, whether this repeats a call whose reply was lost,
--       lease or '', then the fields of leases.Report
-- uses: lease ending

local holder, worker, lease = ARGV[1], ARGV[2], ARGV[5]

local function report()
  local _, id = lease_parts(lease)
  -- A delete first, so that workers can drain a full Redis.
  if redis.call('ZREM', key.leases, lease) == 0 then
    local fence, reported = unpack(redis.call('HMGET', key.rq_job .. id, 'fence', 'reported'))
    local answer, reporter = string.match(reported or '', '^(%S+) (.*)$')
    if reporter == lease then return answer end
    -- Reaping clears the fence, so if it still stands, this very report got through before.
    return fence == lease and 'repeated' or ''
  end
  local job = read_job(id)
  if not job then
    redis.call('ZREM', key.rq_wip .. (redis.call('HGET', key.rq_job .. id, 'origin') or ''), id)
    redis.call('DEL', key.rq_job .. id)
    return 'cancelled'
  end
  redis.call('ZREM', key.rq_wip .. job.queue, id)
  local state, verdict, err = read_state(id), ARGV[6], ARGV[9]

  local answer
  if verdict == 'lost' then
    -- uses: crashes
    answer = lose(id, job, state, err)
  elseif verdict == 'retry' or verdict == 'release' or verdict == 'killed' then
    -- uses: requeueing
    if verdict == 'killed' and not state.cancel then
      fail_unheard(id, job, state, err)
      answer = 'failed'
    else
      if verdict == 'retry' and state.status and not state.cancel then
        redis.call('HINCRBY', key.rq_job .. id, 'failures', 1)
        redis.call('HSET', key.rq_job .. id, 'last_error', err)
        -- A whole attempt has run without a crash, so the next one is not "in a row".
        redis.call('HDEL', key.rq_job .. id, 'crashes')
      end
      answer = requeue(id, job, state, now + ARGV[12], ARGV[13])
    end
  elseif verdict == 'failed' and state.cancel then
    conclude(id, job, state, 'cancelled', state.cancel, ARGV[8], err, ARGV[10])
    answer = 'cancelled'
  end
  if answer then
    -- Kept for a repeat, which can infer it neither from the verdict nor, once the job has been
    -- leased again, from the fence.
    if state.status then redis.call('HSET', key.rq_job .. id, 'reported', answer .. ' ' .. lease) end
    return answer
  end
  if conclude(id, job, state, verdict, ARGV[7], ARGV[8], err, ARGV[10]) and (ARGV[11] or '') ~= '' then
    -- RQ's tools read the result or the traceback from this stream.
    local stream, failed = key.rq_results .. id, verdict == 'failed'
    redis.call('XADD', stream, 'MAXLEN', '1', '*',
      'type', failed and '2' or '1', failed and 'exc_string' or 'return_value', ARGV[11])
    redis.call('PEXPIRE', stream, redis.call('PTTL', key.marker .. id))
  end
  return verdict
end

local function take()
  if ARGV[4] ~= '' then
    for _, held in ipairs(redis.call('ZRANGE', key.leases, 0, -1)) do
      if string.sub(held, 1, #holder + 1) == holder .. ' ' then
        local _, id = lease_parts(held)
        local f = read_claim(id)
        if f[1] then return claim_reply(id, f) end
      end
    end
  end
  if redis.call('EXISTS', key.reserved .. worker) == 1 then
    -- uses: reservation
    local answer = serve_reservation(holder, worker)
    if answer then return answer end
  end
  for queue in string.gmatch(ARGV[3], '%S+') do
    for left = 99, 0, -1 do
      local id = redis.call('LPOP', key.rq_queue .. queue)
      if not id then break end
      local claimed, held_back = claim(id, 'queued', holder, worker)
      if claimed then return claimed end
      -- Holding a job back reads every lease, so once is enough for a call.
      if held_back or left == 0 then return 0 end
    end
    redis.call('DEL', key.wake .. queue)
  end
  if redis.call('EXISTS', key.held .. worker) == 1 then
    -- uses: isolation
    if release_held(worker) then return 0 end
  end
  local due = redis.call('ZRANGE', key.delayed, 0, 0, 'WITHSCORES')[2]
  if not due or tonumber(due) > now then return due and due - now or -1 end
  -- uses: queue
  promote()
  return 0
end

local status = lease ~= '' and report() or ''
return {status, holder ~= '' and take() or -1}
