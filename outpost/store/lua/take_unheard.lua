-- Pops one of a queue's failures that no handler's process saw, or returns false.
-- ARGV: queue, a token that is the same when this call is repeated

local receipt = key.unheard_taken .. ARGV[2]
local item = redis.call('GET', receipt) or redis.call('LPOP', key.unheard .. ARGV[1])
-- A repeat has deleted nothing, so a full Redis may refuse this.
if item then redis.pcall('SET', receipt, item, 'EX', 60) end
return item
