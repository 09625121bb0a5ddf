-- Records that one replica could not publish a slot. Another may still publish it, so the cursor
-- stops short of it, and the entry is remembered in order to be replaced.
-- ARGV: now or '', name, revision, keep, slot, previous slot, error, traceback
-- uses: cursor history

now = tonumber(ARGV[1]) or now
local name, slot, previous = ARGV[2], tonumber(ARGV[5]), tonumber(ARGV[6])
-- A delete first, so that the failure is recorded even when it is that Redis is full.
redis.call('HDEL', key.cursors, '')
local settled = settled_slot(name)
if not settled or settled >= slot or not is_current(name, ARGV[3]) then return 0 end

if is_disabled(redis.call('HGET', key.disabled, name), slot) then
  record(name, slot_entry('skipped', slot, 'disabled'), tonumber(ARGV[4]), previous)
  redis.call('HSET', key.cursors, name, slot)
  return 0
end
local entry = slot_entry('failed', slot, 'it could not be published')
entry.error, entry.traceback = ARGV[7], ARGV[8]
local packed = record(name, entry, tonumber(ARGV[4]), previous)
redis.call('HSET', key.cursors, name, settled)
redis.call('HSET', key.ahead, name, string.format('%d ', slot) .. packed)
return 1
