-- Queues an ended job again. Returns 'retried', or why not.
-- ARGV: job id, '1' to discard its checkpoint, a token that is the same when this is repeated
-- uses: reopening queue

local id = ARGV[1]
local job = read_job(id)
if not job or redis.call('HEXISTS', key.rq_job .. id, 'data') == 0 then return 'unknown' end
if job.mode == 'in_place' or job.mode == 'pinned' then return job.mode end
local packed, retried = unpack(redis.call('HMGET', key.rq_job .. id, 'entry', 'retried'))
if retried == ARGV[3] then return 'retried' end
if not packed then return 'in flight' end
local entry = cjson.decode(packed)
if entry.status == 'success' or entry.status == 'skipped' then return entry.status end
if ARGV[2] == '1' then
  local run = run_key(job.name, job.slot, job.run_id)
  if run_is_owned(run) then return 'run is owned' end
  redis.call('UNLINK', run)
end
if reopen(id, job) then dispatch(id, job.queue, job.due) end
redis.call('HSET', key.rq_job .. id, 'retried', ARGV[3])
return 'retried'
