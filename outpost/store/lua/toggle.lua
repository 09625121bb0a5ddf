-- Returns -1 for an unknown schedule, else whether the switch moved.
-- ARGV: name, '1' to enable, now or ''
-- uses: changes

now = tonumber(ARGV[3]) or now
-- A delete first, so that a schedule can be disabled when Redis is full.
redis.call('HDEL', key.disabled, '')
if redis.call('HEXISTS', key.definitions, ARGV[1]) == 0 then return -1 end
redis.call('HSET', key.switches, ARGV[1], ARGV[2])
return set_enabled(ARGV[1], ARGV[2] == '1') and 1 or 0
