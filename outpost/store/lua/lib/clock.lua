local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Several times quicker than leaving Redis to spell a number, which it does as a float.
local function digits(number)
  return string.format('%d', number)
end

-- 2026-09-29T11:00:00.000, followed by the suffix. Redis's Lua has no os.date.
local function timestamp(ms, suffix)
  local floor = math.floor
  local rest = ms % 86400000
  -- Years are counted from 1 March, in eras of 400, so that the leap day comes last.
  local days = (ms - rest) / 86400000 + 719468
  local of_era = days % 146097
  local year = floor((of_era - floor(of_era / 1460) + floor(of_era / 36524) - floor(of_era / 146096)) / 365)
  local of_year = of_era - 365 * year - floor(year / 4) + floor(year / 100)
  local month = floor((5 * of_year + 2) / 153)
  local day = of_year - floor((153 * month + 2) / 5) + 1
  year = year + (days - of_era) / 146097 * 400 + floor(month / 10)
  return string.format('%04d-%02d-%02dT%02d:%02d:%02d.%03d%s', year, (month + 2) % 12 + 1, day,
    rest / 3600000, rest / 60000 % 60, rest / 1000 % 60, rest % 1000, suffix)
end

-- Now, in the only form that a stock RQ worker survives.
local rq_time
local function rq_now()
  rq_time = rq_time or timestamp(now, '000Z')
  return rq_time
end
