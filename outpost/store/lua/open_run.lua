-- Makes a lease the owner of a run, creating the run if it is new.
-- Returns {'lost'}, {'busy', owner's job}, {'other', workflow, version, digest}, {'new', now}, or
-- {'graph', finished tasks that are gone...}, or
-- {'found', now, status, whether this job had it, whether its steps have keys of their own}.
-- ARGV: lease, job id, run id, workflow, version, input digest, graph, input
-- uses: runs

local lease, id, run = ARGV[1], ARGV[2], key.run .. ARGV[3]
-- A delete first, so that workers can drain a full Redis.
redis.call('HDEL', run, '')
if not redis.call('ZSCORE', key.leases, lease) then return {'lost'} end
local workflow, version, digest, graph, status, owner, last_id, keys_per_step = unpack(redis.call(
  'HMGET', run, 'workflow', 'version', 'digest', 'graph', 'status', 'owner', 'job', 'keys_per_step'))

if workflow and (workflow ~= ARGV[4] or version ~= ARGV[5] or digest ~= ARGV[6]) then
  return {'other', workflow, version, digest}
end
if owner and owner ~= lease and redis.call('ZSCORE', key.leases, owner) then
  return {'busy', last_id}
end
if status == 'running' and last_id ~= id then
  -- Between two deliveries the run is still that job's, or each would reset the other's attempts.
  local other = redis.call('HMGET', key.rq_job .. last_id, 'opened', 'entry')
  if other[1] and not other[2] then return {'busy', last_id} end
end
if workflow and graph ~= ARGV[7] and status ~= 'finished' then
  local present, gone = cjson.decode(ARGV[7]), {'graph'}
  for task in pairs(cjson.decode(graph)) do
    local saved = not present[task] and redis.call('HGET', run, 'task:' .. task)
    if saved and string.sub(saved, 1, 11) == '["finished"' then gone[#gone + 1] = task end
  end
  if #gone > 1 then return gone end
end

local hash = key.rq_job .. id
local opened = redis.call('EXISTS', hash) == 1 and redis.call('HSET', hash, 'opened', '1') == 0
redis.call('PERSIST', run)
if not workflow then
  redis.call('HSET', run, 'workflow', ARGV[4], 'version', ARGV[5], 'digest', ARGV[6],
    'input', ARGV[8], 'created', now, 'keys_per_step', '1')
end
if status == 'finished' then
  redis.call('HSET', run, 'owner', lease)
else
  redis.call('HSET', run, 'owner', lease, 'job', id, 'graph', ARGV[7], 'status', 'running',
    'updated', now)
end
if not workflow then return {'new', now} end
return {'found', now, status, (opened and last_id == id) and 1 or 0, keys_per_step and 1 or 0}
