-- Publishes a batch of jobs of one origin. Returns one letter for each (see publishing.Verdict),
-- the schedules whose cursor was discarded, the claim if a holder was given, and the time.
-- ARGV: origin, now or '', packed offers, their queues, lease holder or '', worker, names...
-- uses: cursor queue

local origin, offers, holder = ARGV[1], ARGV[3], ARGV[5]
now = tonumber(ARGV[2]) or now
local scheduled = origin == 'schedule'

-- Lua does not roll back, so what could make a write fail is checked before the first.
local pushes = {}
for queue in string.gmatch(ARGV[4], '%S+') do
  redis.call('LLEN', key.rq_queue .. queue)
  pushes[queue] = {}
end

local function by_schedule(hash)
  if origin == 'one-off' or redis.call('EXISTS', hash) == 0 then return {} end
  return redis.call('HMGET', hash, unpack(ARGV, 7))
end
local cursors, aheads = by_schedule(key.cursors), by_schedule(key.ahead)
local revisions, disabled = by_schedule(key.revisions), by_schedule(key.disabled)

local verdicts, discarded, moved, flight, claimed = {}, {}, {}, {}, false
local marker_end, created = string.format(',%d]', now), rq_now()

-- The marker starts with the digest of handler, run id and input.
local function compare(held, marker)
  return string.sub(held, 1, 22) == string.sub(marker, 1, 22) and 'D' or 'C'
end

local function write_job(id, queue, timeout, data)
  local hash = key.rq_job .. id
  local added = redis.call('HSET', hash, 'data', data, 'origin', queue, 'status', 'queued',
    'created_at', created, 'enqueued_at', created, 'timeout', timeout)
  if added < 6 then
    redis.call('DEL', hash)
    write_job(id, queue, timeout, data)
  end
end

-- The way of a job with a policy. One without goes straight to its queue.
local function admit(id, job)
  -- uses: taking_off
  take_off(id, job)
  if job.mode == 'plain' then
    redis.call('HSET', key.rq_job .. id, 'result_ttl', job.keep_ended, 'failure_ttl', job.keep_failed)
  end
  if job.overlap == 'replace' and origin ~= 'backfill' then
    -- uses: cancelling
    local line = redis.call('LRANGE', key.line .. job.name, 0, -1)
    for place = #line, 1, -1 do
      local earlier_job = read_job(line[place])
      if earlier_job and (place == 1 or earlier_job.origin ~= 'backfill') then
        cancel(line[place], earlier_job, 'replaced by ' .. id)
      end
    end
  end
  if not join_line(id, job) then return end
  if holder == '' then return dispatch(id, job.queue, job.due) end
  -- uses: lease
  redis.call('SADD', key.queues, job.queue)
  claimed = grant(id, read_claim(id), holder, ARGV[6])
end

local function skip(id, marker, reason)
  -- uses: history
  local job = cjson.decode(marker)
  local entry = slot_entry('skipped', job.slot, reason)
  if not scheduled then entry.origin, entry.job_id = origin, id end
  record(job.name, entry, job.keep, job.previous)
  return reason == 'disabled' and 'X' or 'O'
end

local function publish(id, name, queue, timeout, marker, data, job)
  if job and job.overlap ~= '' and origin ~= 'backfill' and (holder ~= '' or job.overlap == 'skip')
    and redis.call('EXISTS', key.line .. name) == 1 then
    local held = redis.call('GET', key.marker .. id)
    if held then return compare(held, marker) end
    return holder ~= '' and 'B' or skip(id, marker, 'overlap')
  end
  if origin == 'backfill' then
    if redis.call('ZSCORE', key.flight, name .. ' ' .. id) then return 'B' end
    -- uses: reopening
    local ended_job = read_job(id)
    redis.call('SET', key.marker .. id, marker)
    if ended_job then unend(id, ended_job) end
  elseif origin == 'one-off' and redis.call('EXISTS', key.rq_job .. id) == 1 then
    return compare(redis.call('GET', key.marker .. id) or '', marker)
  elseif not redis.call('SET', key.marker .. id, marker, 'NX') then
    return compare(redis.call('GET', key.marker .. id), marker)
  end
  write_job(id, queue, timeout, data)
  if job then
    admit(id, job)
  else
    local ids, count = pushes[queue], #flight
    ids[#ids + 1] = id
    flight[count + 1], flight[count + 2] = '0', name .. ' ' .. id
  end
  return 'P'
end

local function replace_failure(name, packed)
  -- uses: retracting
  if packed ~= '' then retract(name, packed) end
end

-- Most schedules in a batch share their slot and cursor, and converting numbers is slow.
local numbers = {}
for _, text in ipairs(cursors) do
  if text and not numbers[text] then numbers[text] = tonumber(text) end
end

local position, index, spelled = 1, 0, {}
while position <= #offers do
  local slot, previous, has_policy, revision, id, queue, timeout, marker, data
  slot, previous, has_policy, revision, id, queue, timeout, marker, data, position =
    struct.unpack('>ddBsssssI4c0', offers, position)
  index = index + 1
  marker = marker .. marker_end
  local name = ARGV[6 + index] or fixed.one_off
  local job = (has_policy == 1 or holder ~= '') and cjson.decode(marker)
  local ahead, failed_entry_text = read_ahead(aheads[index])
  local cursor = numbers[cursors[index] or ''] or previous
  local verdict

  if origin ~= 'one-off' and (revisions[index] or '') ~= revision then
    verdict = 'R'
  elseif not scheduled then
    verdict = publish(id, name, queue, timeout, marker, data, job)
    if verdict == 'P' and origin == 'backfill' and slot > cursor and slot >= ahead then
      -- A scheduler may still offer this slot after the marker has gone.
      if slot == ahead then replace_failure(name, failed_entry_text) end
      redis.call('HSET', key.ahead, name, digits(slot) .. ' ')
    end
  else
    if cursor > now + 86400000 then
      discarded[#discarded + 1] = name
      cursor = previous
    end
    if slot <= cursor then
      local held = redis.call('GET', key.marker .. id)
      verdict = held and compare(held, marker) or 'D'
    elseif previous > cursor and (previous > ahead or failed_entry_text == '') then
      verdict = 'G'
    else
      if slot == ahead and failed_entry_text == '' then
        verdict = 'D'
      elseif is_disabled(disabled[index], slot) then
        verdict = skip(id, marker, 'disabled')
      else
        verdict = publish(id, name, queue, timeout, marker, data, job)
      end
      if verdict ~= 'B' then
        moved[#moved + 1] = name
        spelled[slot] = spelled[slot] or digits(slot)
        moved[#moved + 1] = spelled[slot]
        if ahead >= 0 and ahead <= slot then
          if ahead == slot then replace_failure(name, failed_entry_text) end
          redis.call('HDEL', key.ahead, name)
        end
      end
    end
  end
  verdicts[index] = verdict
end

for queue, ids in pairs(pushes) do
  if #ids > 0 then
    redis.call('RPUSH', key.rq_queue .. queue, unpack(ids))
    wake(queue, #ids)
  end
end
if #flight > 0 then redis.call('ZADD', key.flight, unpack(flight)) end
if #moved > 0 then redis.call('HSET', key.cursors, unpack(moved)) end
verdicts = table.concat(verdicts)
if string.find(verdicts, 'P', 1, true) then redis.call('SET', key.format, fixed.format, 'NX') end
return {verdicts, discarded, claimed, now}
