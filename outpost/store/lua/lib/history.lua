-- uses: clock

-- One-off failures have a list of their own, so that successes never push them out of sight.
local function history_key(name, status)
  if name == fixed.one_off and status == 'failed' then name = fixed.one_off_failed end
  return key.history .. name
end

-- The one way into a history. Returns the packed entry.
local function record(name, entry, keep, previous)
  local status, packed = entry.status, cjson.encode(entry)
  local list, collapsed = history_key(name, status), false
  if (status == 'skipped' or status == 'missed') and entry.origin == 'schedule' and entry.holds == 0 then
    -- uses: stretches
    collapsed = collapse(list, entry, previous)
  end
  -- Bounded, so that a lowered keep takes effect over several calls.
  for _ = 1, collapsed and 0 or math.min(redis.call('LPUSH', list, packed) - keep, 100) do
    local oldest = redis.call('RPOP', list)
    if string.sub(oldest, 1, 2) ~= '[0' then
      -- uses: evicting
      evict(name, oldest)
    end
  end
  redis.call('HINCRBY', key.totals .. status, name, entry.slots == 1 and '1' or entry.slots)
  if name == fixed.one_off then return packed end

  -- An alert is due when a schedule gets into trouble, hourly while that lasts, and on recovery.
  local alert
  if status == 'success' or (status == 'skipped' and entry.started ~= 0) then
    redis.call('HSET', key.succeeded, name, digits(now))
    alert = redis.call('HDEL', key.trouble, name) == 1 and 'recovered'
  elseif status == 'failed' or status == 'partial' or status == 'missed' then
    alert = status == 'missed' and 'missed' or 'failed'
    local was, at = string.match(redis.call('HGET', key.trouble, name) or '', '(%a+) (%d+)')
    if was == alert and now - at < 3600000 then return packed end
    redis.call('HSET', key.trouble, name, alert .. ' ' .. digits(now))
  else
    return packed
  end
  local urls = redis.call('HGET', key.notify, name)
  if urls then
    -- uses: alerts
    notify(name, urls, alert, packed)
  end
  return packed
end
