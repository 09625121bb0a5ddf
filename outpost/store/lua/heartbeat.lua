-- Shows a scheduler replica as live. Returns the epoch, 1 if the replica or its roster had been
-- given up for dead or was unknown, and the other live rosters.
-- ARGV: replica, its description as JSON, roster, a new epoch, now or ''
-- uses: clock rosters

local roster = ARGV[3]
-- A delete first, so that a full Redis does not make replicas look dead.
local was_live = redis.call('HDEL', key.replicas, ARGV[1]) == 1
local replica = cjson.decode(ARGV[2])
replica.roster, replica.seen, replica.ranked = roster, now, true
redis.call('HSET', key.replicas, ARGV[1], cjson.encode(replica))
local state = redis.call('HGET', key.rosters, roster) or 'gone'
redis.call('HSET', key.rosters, roster, 'whole')
redis.call('ZADD', key.rosters_seen, tonumber(ARGV[5]) or now, roster)
redis.call('ZREMRANGEBYRANK', key.rosters_seen, 0, -100)
redis.call('SET', key.epoch, ARGV[4], 'NX')
local others = rosters_besides(roster, live_rosters())
return {redis.call('GET', key.epoch), (was_live and state ~= 'gone') and 0 or 1, others}
