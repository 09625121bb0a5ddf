-- Makes a lease the owner of a run, creating the run if it is new. Returns one of
--   {'lost'}, {'busy', owner's job}, {'other', workflow, version, digest}, {'new', now},
--   {'graph', saved graph, last owner}: the caller must check what was saved, and call again,
--   {'found', now, status, whether this job had it, whether its steps have keys of their own,
--    whether its unfinished tasks must be reset}.
-- ARGV: lease, job id, run id, workflow, version, input digest, graph, input, a token that is the
--       same when this call is repeated, the last owner when a changed graph was checked or ''
-- uses: runs

local lease, id, run, token = ARGV[1], ARGV[2], key.run .. ARGV[3], ARGV[9]
-- A delete first, so that workers can drain a full Redis.
redis.call('HDEL', run, '')
if not redis.call('ZSCORE', key.leases, lease) then return {'lost'} end
local workflow, version, digest, graph, status, owner, last_id, keys_per_step, reset =
  unpack(redis.call('HMGET', run,
    'workflow', 'version', 'digest', 'graph', 'status', 'owner', 'job', 'keys_per_step', 'reset'))

if workflow and (workflow ~= ARGV[4] or version ~= ARGV[5] or digest ~= ARGV[6]) then
  return {'other', workflow, version, digest}
end
if owner and owner ~= lease and redis.call('ZSCORE', key.leases, owner) then
  return {'busy', last_id}
end
-- Between two deliveries the run is still that job's, or each would reset the other's attempts.
if status == 'running' and last_id ~= id and will_resume(last_id) then return {'busy', last_id} end
-- Only an owner writes, so a check holds for as long as the owner is the same.
if workflow and graph ~= ARGV[7] and status ~= 'finished' and owner ~= ARGV[10] then
  return {'graph', graph, owner}
end

local hash = key.rq_job .. id
local queue, opened = unpack(redis.call('HMGET', hash, 'origin', 'opened'))
if queue and not opened then redis.call('HSET', hash, 'opened', token) end
local same_job = opened and opened ~= token and last_id == id
redis.call('PERSIST', run)
if not workflow then
  redis.call('HSET', run, 'workflow', ARGV[4], 'version', ARGV[5], 'digest', ARGV[6],
    'input', ARGV[8], 'created', now, 'keys_per_step', '1')
elseif status ~= 'finished' and not (same_job and status == 'running') then
  -- The mark stays until the owner has done the reset, so that a lost reply or a crash cannot
  -- make the last attempt's failures look like this one's.
  reset = redis.call('HSET', run, 'reset', '1')
end
if status == 'finished' then
  redis.call('HSET', run, 'owner', lease)
else
  redis.call('HSET', run, 'owner', lease, 'job', id, 'graph', ARGV[7], 'status', 'running',
    'updated', now)
end
if not workflow then return {'new', now} end
return {'found', now, status, same_job and 1 or 0, keys_per_step and 1 or 0, reset and 1 or 0}
