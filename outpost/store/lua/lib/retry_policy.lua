-- The job's Retry as a table, or nil.
local function read_retry(id)
  local data, kept = unpack(redis.call('HMGET', key.rq_job .. id, 'data', 'retry'))
  if kept then return cjson.decode(kept) end
  -- The input comes last, and may be large. No string before it can hold a bare quote.
  local input_at = data and string.find(data, ',"input":', 1, true)
  if not input_at then return nil end
  local readable, call = pcall(cjson.decode, string.sub(data, 1, input_at - 1) .. '}]')
  return readable and type(call[4]) == 'table' and call[4].retry or nil
end

-- `rq requeue` compresses the data of a failed job, and Lua cannot read it after that.
local function keep_retry(id)
  local retry = read_retry(id)
  if retry then redis.call('HSET', key.rq_job .. id, 'retry', cjson.encode(retry)) end
end
