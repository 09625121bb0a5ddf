-- uses: clock

-- An entry for slots that never became a job.
local function slot_entry(status, slot, reason)
  return {0, status, 'schedule', slot, 0, 1, '', '', '', 0, 0, now, 0, '', reason, '', '', ''}
end

-- The slot past the cursor that already has an outcome, and its entry if its publication failed.
local function read_ahead(text)
  if not text then return -1, '' end
  local slot, packed = string.match(text, '^(%d+) (.*)$')
  return tonumber(slot), packed
end

-- Whether the slots from first to last fall in the time for which a schedule was disabled.
local function was_disabled(text, first, last)
  if not text then return false end
  local from, to = string.match(text, '^(%d+) (%d*)$')
  return first >= tonumber(from) and (to == '' or last <= tonumber(to))
end

-- Whether a slot on offer must be skipped: enabling never reaches back.
local function is_disabled(text, slot)
  return was_disabled(text, math.huge, slot)
end

-- The last slot with an outcome, or nil for a schedule that Redis does not know.
local function settled_slot(name)
  local cursor = tonumber(redis.call('HGET', key.cursors, name))
  local ahead, packed = read_ahead(redis.call('HGET', key.ahead, name))
  return cursor and packed ~= '' and math.max(cursor, ahead) or cursor
end

local function is_current(name, revision)
  return (redis.call('HGET', key.revisions, name) or '') == revision
end
