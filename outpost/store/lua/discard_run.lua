-- Deletes a checkpoint. Returns 0, and keeps it, if a job is running it.
-- ARGV: run id
-- uses: runs

local run = key.run .. ARGV[1]
if run_is_owned(run) then return 0 end
redis.call('UNLINK', run)
return 1
