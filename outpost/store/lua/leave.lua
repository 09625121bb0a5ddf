-- Shows a scheduler replica as stopped.
-- ARGV: replica, roster, now or ''
-- uses: clock

if redis.call('HDEL', key.replicas, ARGV[1]) == 1 then
  redis.call('ZADD', key.rosters_seen, tonumber(ARGV[3]) or now, ARGV[2])
end
