-- Keeps the jobs that may have killed a worker from doing it to the same jobs again.
--
-- Two jobs of one group (see lib/crashes.lua) never run on one worker at once, and a job marked
-- `alone` runs with no other. A job that must be held back becomes an ordinary delayed job, so
-- every worker and every control knows it, and it cannot be stranded.
-- uses: neighbours queue

local function share_a_group(groups, others)
  for group in string.gmatch(groups, '%S+') do
    if string.find(others, group, 1, true) then return true end
  end
  return false
end

-- The running delivery that is in the way: for a job that must be alone, the oldest.
local function find_blocker(worker, groups, alone)
  local blocker
  for _, each in ipairs(deliveries_by_worker()[worker] or {}) do
    if alone or share_a_group(groups, each.groups) then
      each.age = now - parse_rq_time(each.started_at)
      if not blocker or each.age > blocker.age then blocker = each end
    end
  end
  return blocker
end

-- For so many milliseconds the worker takes no other job: see lib/reservation.lua.
local function reserve(worker, id, duration)
  redis.call('SET', key.reserved .. worker, digits(now + duration) .. ' ' .. id, 'PX', digits(duration))
end

-- For a job that was taken off its queue. Returns whether it cannot run on this worker now.
local function hold_back(id, queue, worker)
  local hash = key.rq_job .. id
  local groups, alone, held_since = unpack(redis.call('HMGET', hash, 'groups', 'alone', 'held_since'))
  local blocker = (groups or alone) and find_blocker(worker, groups, alone)
  if not blocker then
    redis.call('HDEL', hash, 'held_since')
    if alone then reserve(worker, id, alone) end
    return false
  end
  redis.call('HSETNX', hash, 'held_since', digits(now))
  local patience = math.floor((now - (held_since or now)) / 4)
  local wait = math.min(math.max(patience, 1000), 15000)
  -- A busy worker never empties by itself, so it stops taking jobs for a while. It does not stop
  -- for the sake of a long job. What counts as long grows with the wait, so the turn does come.
  local pause = math.max(patience, 3000) - blocker.age
  if alone and pause > 0 then
    wait = pause
    reserve(worker, id, pause)
  end
  dispatch(id, queue, now + wait)
  redis.call('HSET', key.held .. worker, id, digits(now + wait) .. ' ' .. blocker.lease)
  redis.call('PEXPIRE', key.held .. worker, digits(wait + 60000))
  return true
end

-- Queues the jobs that a worker held back for deliveries that have ended. Returns whether any was.
local function release_held(worker)
  local held, released = redis.call('HGETALL', key.held .. worker), false
  for i = 1, #held, 2 do
    local id, due, blocker = held[i], string.match(held[i + 1], '^(%d+) (.*)$')
    if not redis.call('ZSCORE', key.leases, blocker) then
      redis.call('HDEL', key.held .. worker, id)
      -- With another score, it has been delivered since, and waits for something else.
      if tonumber(redis.call('ZSCORE', key.delayed, id)) == tonumber(due) then
        end_delay(id)
        released = true
      end
    end
  end
  return released
end
