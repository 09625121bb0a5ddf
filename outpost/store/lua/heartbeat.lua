-- Shows a scheduler replica as live. Returns the epoch, and the state that its roster was in:
-- 'whole', 'outlived' (another version has just gone), or 'gone'.
-- ARGV: replica, its description as JSON, roster, a new epoch
-- uses: clock

-- A delete first, so that a full Redis does not make replicas look dead.
redis.call('HDEL', key.replicas, ARGV[1])
local replica = cjson.decode(ARGV[2])
replica.roster, replica.seen = ARGV[3], now
redis.call('HSET', key.replicas, ARGV[1], cjson.encode(replica))
local state = redis.call('HGET', key.rosters, ARGV[3]) or 'gone'
redis.call('HSET', key.rosters, ARGV[3], 'whole')
redis.call('SET', key.epoch, ARGV[4], 'NX')
return {redis.call('GET', key.epoch), state}
