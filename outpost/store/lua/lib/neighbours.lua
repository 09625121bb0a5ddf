-- uses: clock lease_parts

-- The reverse of rq_now, in epoch milliseconds. Anything unreadable counts as now.
local function parse_rq_time(text)
  local year, month, day, hour, minute, second =
    string.match(text or '', '^(%d+)-(%d+)-(%d+)T(%d+):(%d+):([%d.]+)')
  if not year then return now end
  -- Years are counted from 1 March, so that the leap day comes last.
  year, month = year - (tonumber(month) < 3 and 1 or 0), (month + 9) % 12
  local days = 365 * year + math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
    + math.floor((153 * month + 2) / 5) + day - 719469
  return ((days * 24 + hour) * 60 + minute) * 60000 + math.floor(second * 1000 + 0.5)
end

-- The deliveries that each worker holds. A stock worker's are left out: it runs one job at a time,
-- though the lease of a job that killed its work horse is still there while it runs the next.
local function deliveries_by_worker()
  local found = {}
  for _, lease in ipairs(redis.call('ZRANGE', key.leases, 0, 9999)) do
    local _, id = lease_parts(lease)
    local worker, started_at, groups, stock = unpack(redis.call('HMGET', key.rq_job .. id,
      'worker_name', 'started_at', 'groups', 'stock_lease'))
    if worker and stock ~= lease then
      found[worker] = found[worker] or {}
      table.insert(found[worker], {id = id, lease = lease, started_at = started_at, groups = groups or ''})
    end
  end
  return found
end
