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

-- Whether a slot on offer must be skipped: enabling never reaches back.
local function is_disabled(span, slot)
  if not span then return false end
  local to = string.match(span, ' (%d*)$')
  return to == '' or slot <= tonumber(to)
end

-- The last slot with an outcome, or nil for a schedule that Redis does not know.
local function settled_slot(name)
  local cursor = tonumber(redis.call('HGET', key.cursors, name))
  local ahead, packed = read_ahead(redis.call('HGET', key.ahead, name))
  return cursor and packed ~= '' and math.max(cursor, ahead) or cursor
end

-- Whether a caller goes by the present definition. It gives a stored schedule's revision, or the id
-- of a version from code, which starts with a tilde, or '' for whichever version it has.
local function matches(revision, stored, winner)
  if stored or revision == '' then return (stored or '') == revision end
  if winner then return winner == revision end
  return string.byte(revision) == 126
end

local function is_current(name, revision)
  return matches(revision, redis.call('HGET', key.revisions, name), redis.call('HGET', key.winners, name))
end
