-- Records stretches of slots that nobody published, each only if it starts where the outcomes end.
-- Returns, for each schedule, its last settled slot (-1 if unknown or outdated), whether this call
-- recorded the stretch as missed, the spans in which the schedule was disabled, and its local cursor.
-- A stretch with a count of 0 only moves the cursor.
-- ARGV: now or '', then for each: name, revision, keep, settled slot, first, last, count
-- uses: cursor history

now = tonumber(ARGV[1]) or now
-- A delete first, so that outcomes are recorded even when Redis is full.
redis.call('HDEL', key.cursors, '')

local function disabled_spans(name)
  local earlier = redis.call('HGET', key.disabled_before, name) or ''
  return earlier .. (redis.call('HGET', key.disabled, name) or '')
end

local function was_disabled(spans, first, last)
  for from, to in string.gmatch(spans, '(%d+) (%d*)') do
    if first >= tonumber(from) and (to == '' or last <= tonumber(to)) then return true end
  end
  return false
end

local reply = {}
for i = 2, #ARGV, 7 do
  local name, first, last = ARGV[i], tonumber(ARGV[i + 4]), tonumber(ARGV[i + 5])
  local settled = is_current(name, ARGV[i + 1]) and settled_slot(name) or -1
  local disabled, missed = disabled_spans(name), 0
  local continues = settled >= 0 and settled == tonumber(ARGV[i + 3])
  if continues and ARGV[i + 6] ~= '0' then
    local entry = slot_entry('missed', first, 'no scheduler published it in time')
    if was_disabled(disabled, first, last) then
      entry.status, entry.reason = 'skipped', 'disabled'
    else
      missed = 1
    end
    entry.slots = tonumber(ARGV[i + 6])
    if entry.slots > 1 then entry.last_slot = last end
    record(name, entry, tonumber(ARGV[i + 2]), settled)
  end
  if continues then
    redis.call('HSET', key.cursors, name, last)
    settled = last
  end
  reply[#reply + 1] = {settled, missed, disabled, redis.call('HGET', key.local_cursors, name) or ''}
end
return reply
