-- Returns the number of the last change given, and the names changed after the caller's number.
-- The names are false if the caller is too far behind, or ahead, and must read everything.
-- ARGV: the number of the last change that the caller knows

local total = tonumber(redis.call('GET', key.change_count)) or 0
local known = tonumber(ARGV[1])
local behind = total - known
if behind == 0 then return {total, {}} end
if known < 0 or behind < 0 or behind > redis.call('LLEN', key.changes) then return {total, false} end
local count = math.min(behind, 5000)
return {known + count, redis.call('LRANGE', key.changes, -behind, count - behind - 1)}
