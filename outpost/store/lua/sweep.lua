-- Reads the next page of jobs in flight. Returns those that have ended on RQ's side, and watches
-- those that are neither in their queue nor leased.
-- ARGV: the set to read
-- uses: job orphans

local FRONT = 1000
local set = ARGV[1]
local from = redis.call('HGET', key.sweep, set)
redis.call('HDEL', key.sweep, set)
local page = redis.call('ZRANGEBYLEX', set, from and '(' .. from or '-', '+', 'LIMIT', 0, 500)
if #page == 500 then redis.call('HSET', key.sweep, set, page[500]) end

local function enqueued_at(list, index)
  return redis.call('HGET', key.rq_job .. redis.call('LINDEX', list, index), 'enqueued_at')
end

-- A job queued before this time is among the first FRONT of its queue, or not in it at all.
-- Each push, at either end, has the latest time, so along a queue the times fall and then rise.
-- Once they have begun to rise, no job further back is older. A long queue is thus never searched.
local function horizon(list)
  if redis.call('LLEN', list) <= FRONT then return '9999' end
  local middle, last = enqueued_at(list, FRONT / 2), enqueued_at(list, FRONT - 1)
  return middle and last and middle < last and last or ''
end

local horizons, fronts, budget = {}, {}, 10 * FRONT
local function is_missing(id, list, queued_at)
  horizons[list] = horizons[list] or horizon(list)
  if queued_at >= horizons[list] then return false end
  if not fronts[list] and budget > 0 then
    fronts[list] = {}
    for _, each in ipairs(redis.call('LRANGE', list, 0, FRONT - 1)) do
      fronts[list][each], budget = true, budget - 1
    end
  end
  return fronts[list] and not fronts[list][id]
end

-- An RqCall never has a lease.
local function lacks_lease(id, fence)
  if fence and redis.call('ZSCORE', key.leases, fence) then return false end
  local job = read_job(id)
  return job and job.mode == ''
end

local ended = {}
for _, member in ipairs(page) do
  local id = string.match(member, ' (.*)$')
  local status, queue, queued_at, fence =
    unpack(redis.call('HMGET', key.rq_job .. id, 'status', 'origin', 'enqueued_at', 'fence'))
  if status == 'queued' then
    if queue and is_missing(id, key.rq_queue .. queue, queued_at or '') then watch_orphan(id) end
  elseif status == 'started' then
    if lacks_lease(id, fence) then watch_orphan(id) end
  elseif status ~= 'scheduled' and status ~= 'deferred' then
    ended[#ended + 1] = member
  end
end
return ended
