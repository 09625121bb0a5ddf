-- A lease is "duration token id". It is the fence: a write counts only while it is in the set.
local function lease_parts(lease)
  return string.match(lease, '^(%d+) %S+ (.*)$')
end
