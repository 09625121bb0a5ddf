-- Publishes a batch of one-off jobs. Returns false, and writes nothing, if the given lease is gone.
-- ARGV: as in lib/offers.lua, then optionally the lease of the job that publishes them
-- uses: offers

if ARGV[7] and not redis.call('ZSCORE', key.leases, ARGV[7]) then return false end

local position, verdicts = 1, {}
while position <= #offers do
  local id, queue, timeout, marker, data, job
  position, id, queue, timeout, marker, data, job = read_offer(position)
  -- The id may also be that of a plain RQ job, which has no marker.
  if redis.call('EXISTS', key.rq_job .. id) == 0 and redis.call('SET', key.marker .. id, marker, 'NX') then
    verdicts[#verdicts + 1] = place(id, fixed.one_off, queue, timeout, data, job)
  else
    verdicts[#verdicts + 1] = compare(redis.call('GET', key.marker .. id), marker)
  end
end
return close(verdicts, '')
