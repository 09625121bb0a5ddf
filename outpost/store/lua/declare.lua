-- Registers what one replica declares in code. Of a schedule's versions that live replicas declare,
-- the one that Redis first saw most recently wins, and only the winner is written and published.
-- Returns the rank of a version that is first seen now, and the other live rosters. Then for each
-- schedule, false if a stored one has the name, or else: its `since` record and cursor, which are
-- false if this version is outranked; and if it has other versions, its rank and whether
-- outpost 0.1 declares it too.
-- ARGV: now or '', roster, when the replica started, '1' if Redis may just have lost data, then for
--       each: name, definition, version, notify, enabled, since if it is new, its latest slot,
--       the rank that the replica was last told or '', '1' if it was then outranked
-- uses: defining rosters versions

now = tonumber(ARGV[1]) or now
local roster, started, recovering = ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local new_rank, live, changed = time[1] * 1000000 + time[2], live_rosters(), {}
local rivals = rosters_besides(roster, live)
live[roster] = 'ranked'

-- Puts the replica's version among the others, and returns it.
local function enter(versions, id, known_rank)
  -- A definition that outpost 0.1 wrote is listed without its functions.
  local own, place = find_version(versions, id)
  if not own then own, place = find_version(versions, data_part(id)) end
  if own then
    -- What a replica remembers is older than anything that Redis has learnt since it lost data.
    if recovering and known_rank and (own.rank == 0 or known_rank < own.rank) then
      own.rank = known_rank
      insert_version(versions, table.remove(versions, place))
    end
  else
    local highest = #versions > 0 and versions[#versions].rank or 0
    own = {rank = known_rank or math.max(new_rank, highest + 1), rosters = {}}
    insert_version(versions, own)
  end
  local rosters = {roster}
  for _, other in ipairs(own.rosters) do
    if live[other] and other ~= roster then rosters[#rosters + 1] = other end
  end
  own.id, own.rosters = id, rosters
  return own
end

local function wins(versions, own, was_outranked)
  -- If Redis has lost the later version, its replicas get time to declare it again.
  if recovering and was_outranked and versions[#versions] == own then return false end
  for place = #versions, 1, -1 do
    if is_declared(versions[place], live) then return versions[place] == own end
  end
end

-- The first instant that a version answers for, when it replaces the version `last`.
local function start_after(name, own, last)
  local from = now
  if last and last.rank > own.rank and #last.rosters > 0 then
    -- It takes a while to notice that a replica has gone, and slots in that time must not be lost.
    from = started
    for _, seen in ipairs(redis.call('ZMSCORE', key.rosters_seen, unpack(last.rosters))) do
      from = math.max(from, tonumber(seen) or 0)
    end
  end
  local since = tonumber(string.match(redis.call('HGET', key.since, name) or '', '^%d+')) or 0
  local cursor = tonumber(redis.call('HGET', key.cursors, name)) or 0
  return math.max(math.min(math.max(from, since), now), math.min(cursor, now + fixed.cursor_hold) + 1)
end

-- Takes back what a replica of outpost 0.1 did when it wrote its definition over the winner's.
local function restore(name, old, definition, notify, enabled)
  local record = redis.call('HGET', key.since, name) or ''
  local theirs, since, ours = string.match(record, '^%d+\n([^\n]*)\n(%d+)\n([^\n]*)$')
  if ours == string.match(definition, '^[^\n]*') then
    redis.call('HSET', key.since, name, table.concat({since, ours, since, theirs}, '\n'))
  end
  if enabled ~= says_enabled(old) then
    local switch = redis.call('HGET', key.switches, name)
    set_enabled(name, switch == '1' or (not switch and enabled))
  end
  -- Given as its own predecessor, so that the switch stays as it has just been set.
  define(name, definition, definition, notify, enabled)
end

-- Replaces the definition with one that Redis has seen before, while releases come and go. Nobody
-- has decided anything by that, so it must not start what an operator has stopped.
local function hand_over(name, old, definition, notify, enabled)
  if redis.call('HGET', key.switches, name) ~= '0' then
    return define(name, old, definition, notify, enabled)
  end
  if not enabled then set_enabled(name, false) end
  define(name, definition, definition, notify, enabled)
end

local function has_live_rival(versions, own)
  for _, version in ipairs(versions) do
    if version ~= own and is_declared(version, live) then return true end
  end
  return false
end

local function is_declared_unranked(name)
  for other, kind in pairs(live) do
    if kind == 'unranked' and redis.call('SISMEMBER', key.roster .. other, name) == 1 then return 1 end
  end
  return 0
end

local function contest(name, old, record, i)
  local definition, id, notify, enabled = ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4] == '1'
  local known_rank, was_outranked = tonumber(ARGV[i + 7]), ARGV[i + 8] == '1'
  local versions, winner = read_versions(record), redis.call('HGET', key.winners, name)
  local held = old and data_id(old, redis.call('HGET', key.notify, name) or '')
  local is_listed = not held
  for _, version in ipairs(versions) do is_listed = is_listed or data_part(version.id) == held end
  if not is_listed then table.insert(versions, 1, {rank = 0, id = held, rosters = {}}) end

  local own = enter(versions, id, known_rank)
  local won = wins(versions, own, was_outranked)
  redis.call('HSET', key.versions, name, pack_versions(versions, live))
  if not won then return {false, false, digits(own.rank), 0} end

  local from = start_after(name, own, (find_version(versions, winner)))
  if held ~= data_part(id) then
    local had_won = old and known_rank and (winner == id or not (winner or recovering))
    local returns = own.rank < new_rank and (known_rank or has_live_rival(versions, own))
    local write = had_won and restore or returns and hand_over or define
    write(name, old, definition, notify, enabled)
  end
  if held ~= data_part(id) or winner ~= id then
    redis.call('HSET', key.winners, name, id)
    changed[#changed + 1] = name
  end
  local since = take_over(name, definition, from, ARGV[i + 5], ARGV[i + 6])
  return {since, redis.call('HGET', key.cursors, name), digits(own.rank), is_declared_unranked(name)}
end

-- Most schedules have one version. Its definition is all the record it needs, or if it has
-- functions, a single line.
local function declare(name, old, record, i)
  local definition, id, notify = ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local only_line = #id > fixed.data_id_length and '0 ' .. id
  -- If Redis has lost data, a rival may be about to declare it, and the rank must be there.
  local rival_may_follow = recovering and #rivals > 0
  if (record and record ~= only_line) or ARGV[i + 8] ~= '' or rival_may_follow
    or (old and (old ~= definition or (redis.call('HGET', key.notify, name) or '') ~= notify)) then
    return contest(name, old, record, i)
  end
  if not old then
    define(name, old, definition, notify, ARGV[i + 4] == '1')
    changed[#changed + 1] = name
  end
  if only_line and not record then redis.call('HSET', key.versions, name, only_line) end
  local since = take_over(name, definition, now, ARGV[i + 5], ARGV[i + 6])
  return {since, redis.call('HGET', key.cursors, name)}
end

-- A replica that has a rank is running already, and must follow a rollout even if Redis is full.
if ARGV[12] ~= '' then redis.call('HDEL', key.versions, '') end
redis.call('SET', key.format, fixed.format, 'NX')
local names, declared, reply = {}, {}, {digits(new_rank), rivals}
for i = 5, #ARGV, 9 do names[#names + 1] = ARGV[i] end
local olds = redis.call('HMGET', key.definitions, unpack(names))
local revisions = redis.call('HMGET', key.revisions, unpack(names))
local records = redis.call('HMGET', key.versions, unpack(names))
for place, name in ipairs(names) do
  local is_stored = olds[place] and revisions[place]
  reply[place + 2] = not is_stored and declare(name, olds[place], records[place], 9 * place - 4)
  if not is_stored then declared[#declared + 1] = name end
end
if #declared > 0 then
  redis.call('ZREM', key.retired, unpack(declared))
  redis.call('SADD', key.roster .. roster, unpack(declared))
end
announce(changed)
return reply
