-- Deletes a bounded part of what is left of removed and long-retired schedules.
-- Returns 1 if there is more to do now.
-- uses: changes evicting

local budget, forgotten = 1000, {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', key.retired, '-inf', now, 'LIMIT', 0, 100)) do
  redis.call('ZREM', key.retired, name)
  if redis.call('ZLEXCOUNT', key.flight, '[' .. name .. ' ', '(' .. name .. '!') > 0 then
    redis.call('ZADD', key.retired, now + 10000, name)
  else
    for _, packed in ipairs(redis.call('RPOP', key.history .. name, budget) or {}) do
      evict(name, packed)
      budget = budget - 1
    end
    if budget <= 0 then
      redis.call('ZADD', key.retired, 0, name)
      break
    end
    if redis.call('HEXISTS', key.definitions, name) == 1 then forgotten[#forgotten + 1] = name end
    undefine(name)
    redis.call('HDEL', key.succeeded, name)
    for _, status in ipairs({'success', 'partial', 'failed', 'cancelled', 'skipped', 'missed'}) do
      redis.call('HDEL', key.totals .. status, name)
    end
    budget = budget - 10
    if budget <= 0 then break end
  end
end
announce(forgotten)
return math.min(redis.call('ZCOUNT', key.retired, '-inf', now), 1)
