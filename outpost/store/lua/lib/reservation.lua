-- uses: lease neighbours

-- The turn of a worker that lib/isolation.lua has reserved for one job. Returns that job's claim
-- once the worker is empty, milliseconds to wait while it may take nothing, or false if it is free.
local function serve_reservation(holder, worker)
  local ask_again = 250
  local ends, id = string.match(redis.call('GET', key.reserved .. worker), '^(%d+) (.*)$')
  local status, alone, held_since, runner =
    unpack(redis.call('HMGET', key.rq_job .. id, 'status', 'alone', 'held_since', 'worker_name'))
  alone = alone and now < tonumber(ends)
  if alone and status == 'started' and runner == worker then return ask_again end
  local waiting = alone and status == 'scheduled' and held_since
  if waiting and deliveries_by_worker()[worker] then return ask_again end
  redis.call('DEL', key.reserved .. worker)
  return waiting and redis.call('ZREM', key.delayed, id) == 1 and claim(id, 'scheduled', holder, worker)
end
