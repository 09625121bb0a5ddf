-- Retires some of the schedules that only dead replicas declared. Only a live replica calls this,
-- so when all are dead their schedules show as overdue. Returns 1 if there is more to do.
-- ARGV: for how many milliseconds the caller has been connected without a break
-- uses: changes

redis.call('HDEL', key.replicas, '')
local live, replicas = {}, redis.call('HGETALL', key.replicas)
for i = 1, #replicas, 2 do
  local replica = cjson.decode(replicas[i + 1])
  if math.min(now - replica.seen, tonumber(ARGV[1])) > fixed.replica_lifetime then
    redis.call('HDEL', key.replicas, replicas[i])
  else
    live[replica.roster] = true
  end
end

local function retire(names)
  local declared, retired = {}, {}
  for roster in pairs(live) do
    for i, found in ipairs(redis.call('SMISMEMBER', key.roster .. roster, unpack(names))) do
      declared[i] = declared[i] or found == 1
    end
  end
  for i, name in ipairs(names) do
    if not declared[i] and redis.call('HEXISTS', key.revisions, name) == 0 then
      redis.call('ZADD', key.retired, 'NX', now + fixed.forget_after, name)
      redis.call('HDEL', key.trouble, name)
      retired[#retired + 1] = name
    end
  end
  announce(retired)
end

for _, roster in ipairs(redis.call('HKEYS', key.rosters)) do
  if not live[roster] then
    redis.call('HSET', key.rosters, roster, 'gone')
    local names = redis.call('SPOP', key.roster .. roster, 500)
    if #names > 0 then
      retire(names)
    else
      redis.call('HDEL', key.rosters, roster)
      -- This tells replicas of outpost 0.1 to write their definitions again.
      for other in pairs(live) do
        if redis.call('HGET', key.rosters, other) == 'whole' then
          redis.call('HSET', key.rosters, other, 'outlived')
        end
      end
    end
    return 1
  end
end
return 0
