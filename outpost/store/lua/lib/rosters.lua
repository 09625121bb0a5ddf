-- The rosters of live replicas. Each is 'ranked', or 'unranked' if its replicas run outpost 0.1,
-- which writes and publishes its own definitions whatever the others declare.
local function live_rosters()
  local live = {}
  for _, text in ipairs(redis.call('HVALS', key.replicas)) do
    local replica = cjson.decode(text)
    live[replica.roster] = replica.ranked and 'ranked' or 'unranked'
  end
  return live
end

local function rosters_besides(roster, live)
  local others = {}
  for other in pairs(live) do
    if other ~= roster then others[#others + 1] = other end
  end
  return others
end
