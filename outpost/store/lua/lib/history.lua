-- uses: clock

local function slot_id(name, slot)
  return 'schedule:' .. name .. ':' .. timestamp(slot, 'Z')
end

local function run_key(name, slot, run_id)
  return key.run .. (run_id ~= '' and run_id or name .. ':' .. timestamp(slot, 'Z'))
end

-- A run is owned for exactly as long as its owner's lease exists.
local function run_is_owned(run)
  local owner = redis.call('HGET', run, 'owner')
  return owner and redis.call('ZSCORE', key.leases, owner)
end

-- One-off failures have a list of their own, so that successes never push them out of sight.
local function history_key(name, status)
  if name == fixed.one_off and status == 'failed' then name = fixed.one_off_failed end
  return key.history .. name
end

-- An entry for slots that never became a job.
local function slot_entry(status, slot, reason)
  return {0, status, 'schedule', slot, 0, 1, '', '', '', 0, 0, now, 0, '', reason, '', '', ''}
end

-- Deletes what was kept only for the sake of an entry that has left the history.
local function evict(name, packed)
  if string.sub(packed, 1, 2) == '[0' then return end
  local entry = cjson.decode(packed)
  local id = entry.job_id ~= '' and entry.job_id or slot_id(name, entry.slot)
  local state = redis.call('HMGET', key.rq_job .. id, 'origin', 'entry', 'status')
  if state[1] and (state[2] ~= packed or state[3] == 'queued') then return end
  if state[1] and entry.holds % 2 == 1 then
    redis.call('DEL', key.rq_job .. id, key.marker .. id, key.rq_results .. id)
    redis.call('ZREM', key.rq_failed .. state[1], id)
  end
  if entry.holds >= 2 then
    local run = run_key(name, entry.slot, entry.run_id)
    if not run_is_owned(run) then redis.call('UNLINK', run) end
  end
end

local function post(message)
  redis.call('ZADD', key.outbox, 'NX', now, cjson.encode(message))
  redis.call('ZREMRANGEBYRANK', key.outbox, 0, -100001)
end

-- Alerts when a schedule gets into trouble, hourly while it keeps failing, and when it recovers.
local function watch(name, entry, packed)
  local status, alert = entry.status, nil
  if status == 'failed' or status == 'partial' or status == 'missed' then
    local kind = status == 'missed' and 'missed' or 'failed'
    local was, at = string.match(redis.call('HGET', key.trouble, name) or '', '(%a+) (%d+)')
    if was ~= kind or now - at >= 3600000 then
      redis.call('HSET', key.trouble, name, string.format('%s %d', kind, now))
      alert = kind
    end
    if not alert then return end
  elseif status == 'success' or (status == 'skipped' and entry.started ~= 0) then
    redis.call('HSET', key.succeeded, name, now)
    if redis.call('HDEL', key.trouble, name) == 1 then alert = 'recovered' end
  else
    return
  end
  local notify = redis.call('HGET', key.notify, name)
  if not notify or redis.call('ZSCORE', key.retired, name) then return end
  notify = cjson.decode(notify)
  if alert and notify.alerts[1] then post({alert, name, packed}) end
  if (not alert or alert == 'recovered') and notify.ping_url ~= cjson.null then
    post({'ping', name, ''})
  end
end

-- Extends the latest entry instead, if this one continues its stretch.
local function collapse(list, entry, previous)
  local head = redis.call('LINDEX', list, 0)
  if not head then return false end
  local head_entry = cjson.decode(head)
  if head_entry.status ~= entry.status or head_entry.reason ~= entry.reason
    or head_entry.origin ~= 'schedule' or head_entry.holds ~= 0
    or math.max(head_entry.slot, head_entry.last_slot) ~= previous then
    return false
  end
  head_entry.last_slot = math.max(entry.slot, entry.last_slot)
  head_entry.slots = head_entry.slots + entry.slots
  head_entry.finished = entry.finished
  redis.call('LSET', list, 0, cjson.encode(head_entry))
  return true
end

-- The one way into a history. Returns the packed entry.
local function record(name, entry, keep, previous)
  local status, packed = entry.status, cjson.encode(entry)
  local list = history_key(name, status)
  local joins = (status == 'skipped' or status == 'missed') and entry.origin == 'schedule'
  if not (joins and entry.holds == 0 and collapse(list, entry, previous)) then
    -- Bounded, so that a lowered keep takes effect over several calls.
    for _ = 1, math.min(redis.call('LPUSH', list, packed) - keep, 100) do
      evict(name, redis.call('RPOP', list))
    end
  end
  redis.call('HINCRBY', key.totals .. status, name, entry.slots)
  if name ~= fixed.one_off then watch(name, entry, packed) end
  return packed
end

-- Takes an entry back, when its slot is about to get another outcome.
local function retract(name, packed)
  local entry = cjson.decode(packed)
  if redis.call('LREM', history_key(name, entry.status), 1, packed) == 1 then
    redis.call('HINCRBY', key.totals .. entry.status, name, -1)
  end
end
