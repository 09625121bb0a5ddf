-- What both publishing scripts share. They return words: one with a letter for each offer
-- (publishing.Verdict), the time, and the schedules whose cursor was discarded. For a holder, its
-- claim comes beside them.
-- ARGV: packed offers, their queues, and optionally origin, now or '', lease holder or '', worker
-- uses: clock waking

local offers, origin, holder = ARGV[1], ARGV[3], ARGV[5] or ''
now = ARGV[4] and tonumber(ARGV[4]) or now
local published = digits(now)
local pushes, flight, claimed = {}, {}, false

-- Lua does not roll back, so what could make a write fail is checked before the first.
for queue in string.gmatch(ARGV[2], '%S+') do
  redis.call('LLEN', key.rq_queue .. queue)
  pushes[queue] = {}
end

-- The job is false unless it has a policy, which spares most offers the decoding.
local function read_offer(position)
  local slot, previous, has_policy, revision, id, queue, timeout, marker, data, following =
    struct.unpack('>ddBsssssI4c0', offers, position)
  marker = marker .. ',' .. published .. ']'
  local job = (has_policy == 1 or holder ~= '') and cjson.decode(marker)
  return following, id, queue, timeout, marker, data, job, slot, previous, revision
end

-- The marker starts with the digest of handler, run id and input.
local function compare(held, marker)
  return string.sub(held or '', 1, 22) == string.sub(marker, 1, 22) and 'D' or 'C'
end

-- Writes the RQ job of an offer whose marker has been set.
local function place(id, name, queue, timeout, data, job)
  local hash, created = key.rq_job .. id, rq_now()
  -- Fewer than six new fields means that an ended job of this id is still there.
  while redis.call('HSET', hash, 'data', data, 'origin', queue, 'status', 'queued',
    'created_at', created, 'enqueued_at', created, 'timeout', timeout) < 6 do
    redis.call('DEL', hash)
  end
  if job then
    -- uses: admitting
    claimed = admit(id, job, holder, ARGV[6])
  else
    local ids, count = pushes[queue], #flight
    ids[#ids + 1] = id
    flight[count + 1], flight[count + 2] = '0', name .. ' ' .. id
  end
  return 'P'
end

local function close(verdicts, discarded)
  for queue, ids in pairs(pushes) do
    if #ids > 0 then wake(queue, #ids, redis.call('RPUSH', key.rq_queue .. queue, unpack(ids))) end
  end
  if #flight > 0 then redis.call('ZADD', key.flight, unpack(flight)) end
  local words = table.concat(verdicts) .. ' ' .. published .. discarded
  return holder == '' and words or {words, claimed}
end
