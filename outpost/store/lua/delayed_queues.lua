-- Returns the queue of each job in a page of the delayed set, separated by spaces.
-- ARGV: first rank, last rank

local queues = {}
for _, id in ipairs(redis.call('ZRANGE', key.delayed, ARGV[1], ARGV[2])) do
  queues[#queues + 1] = redis.call('HGET', key.rq_job .. id, 'origin') or nil
end
return table.concat(queues, ' ')
