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
