-- Returns the next alert or ping that is due, with its schedule's URLs, and hides it for a while.
-- It comes back unless its delivery is confirmed, so it is delivered at least once.
-- ARGV: milliseconds to hide it
-- uses: clock

local message = redis.call('ZRANGEBYSCORE', key.outbox, '-inf', now, 'LIMIT', 0, 1)[1]
if not message then return false end
redis.call('ZREM', key.outbox, message)
redis.call('ZADD', key.outbox, now + ARGV[1], message)
return {message, redis.call('HGET', key.notify, cjson.decode(message)[2]), now}
