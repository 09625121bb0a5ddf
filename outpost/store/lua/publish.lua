-- Publishes a batch of schedules' jobs of one origin: slots, backfills or manual runs.
-- ARGV: as in lib/offers.lua, the offers' local times as a JSON array or '', then the schedule's
--       name for each offer
-- uses: queue taking_off offers cursor

local scheduled = origin == 'schedule'

local function by_schedule(hash)
  return redis.call('EXISTS', hash) == 1 and redis.call('HMGET', hash, unpack(ARGV, 8)) or {}
end
local cursors, aheads = by_schedule(key.cursors), by_schedule(key.ahead)
local revisions, disabled = by_schedule(key.revisions), by_schedule(key.disabled)
local winners = by_schedule(key.winners)
local local_times, local_cursors = ARGV[7] ~= '' and cjson.decode(ARGV[7]) or {}, nil

local function skip(id, marker, reason)
  -- uses: history
  local job = cjson.decode(marker)
  local entry = slot_entry('skipped', job.slot, reason)
  if not scheduled then entry.origin, entry.job_id = origin, id end
  record(job.name, entry, job.keep, job.previous)
  return reason == 'disabled' and 'X' or 'O'
end

local function publish(id, name, queue, timeout, marker, data, job)
  if job and job.overlap ~= '' and origin ~= 'backfill' and (holder ~= '' or job.overlap == 'skip')
    and redis.call('EXISTS', key.line .. name) == 1 then
    local held = redis.call('GET', key.marker .. id)
    if held then return compare(held, marker) end
    return holder ~= '' and 'B' or skip(id, marker, 'overlap')
  end
  if origin == 'backfill' then
    -- uses: reopening runs
    if redis.call('ZSCORE', key.flight, name .. ' ' .. id) then return 'B' end
    local ended_job = read_job(id)
    redis.call('SET', key.marker .. id, marker)
    if ended_job then unend(id, ended_job) end
    local verdict, new_job = place(id, name, queue, timeout, data, job), cjson.decode(marker)
    -- The slot's run outlives the job that began it, and the worker must know to look at it.
    if redis.call('EXISTS', run_key(name, new_job.slot, new_job.run_id)) == 1 then
      redis.call('HSET', key.rq_job .. id, 'opened_before', '1')
    end
    return verdict
  end
  if not redis.call('SET', key.marker .. id, marker, 'NX') then
    return compare(redis.call('GET', key.marker .. id), marker)
  end
  return place(id, name, queue, timeout, data, job)
end

local function replace_failure(name, packed)
  -- uses: retracting
  if packed ~= '' then retract(name, packed) end
end

-- A slot that was due when a new trigger took over is not the new trigger's to publish.
local function was_due_at_handover(name, slot)
  return slot < (tonumber(string.match(redis.call('HGET', key.since, name) or '', '^%d+')) or 0)
end

-- Replicas with different tz data give one local time two instants, which the cursor lets through.
-- A local time is "seconds zone", with the seconds padded so that they sort as text.
local function is_past_locally(index)
  local_cursors = local_cursors or by_schedule(key.local_cursors)
  local offered, held = local_times[index], local_cursors[index]
  return held and offered <= held and string.match(offered, ' .*') == string.match(held, ' .*')
end

-- Most schedules in a batch share their slot and cursor, and converting numbers is slow.
local numbers, spelled = {}, {}
for _, text in ipairs(cursors) do
  if text and not numbers[text] then numbers[text] = tonumber(text) end
end

local position, verdicts, discarded = 1, {}, ''
local moved, moves, moved_local, local_moves = {}, 0, {}, 0
for index = 1, #ARGV - 7 do
  local name, id, queue, timeout, marker, data, job, slot, previous, revision, verdict = ARGV[7 + index]
  position, id, queue, timeout, marker, data, job, slot, previous, revision = read_offer(position)
  local ahead, failure = read_ahead(aheads[index])
  local cursor = numbers[cursors[index] or ''] or previous
  local local_time, stored, winner = local_times[index], revisions[index], winners[index]
  -- Where slots are far apart, another instant for this one would have moved the cursor.
  local may_repeat = local_time and (cursor ~= previous or slot - previous <= fixed.zone_shift)
  if scheduled and cursor > now + 86400000 then
    discarded = discarded .. ' ' .. name
    cursor, may_repeat = previous, false
  end

  if revision ~= '' and not cursors[index] then
    -- Redis has lost the schedule, and so whether it is disabled: it must be registered again.
    verdict = 'R'
  elseif revision ~= (stored or winner or fixed.only_version) and not matches(revision, stored, winner)
    and not (winner and previous <= cursor and was_due_at_handover(name, slot)) then
    verdict = 'R'
  elseif not scheduled then
    verdict = publish(id, name, queue, timeout, marker, data, job)
    if verdict == 'P' and origin == 'backfill' and slot > cursor and slot >= ahead then
      -- A scheduler may still offer this slot after the marker has gone.
      if slot == ahead then replace_failure(name, failure) end
      redis.call('HSET', key.ahead, name, digits(slot) .. ' ')
    end
  elseif slot <= cursor then
    local held = redis.call('GET', key.marker .. id)
    verdict = held and compare(held, marker) or 'D'
  elseif may_repeat and is_past_locally(index) then
    verdict = 'L'
  elseif previous > cursor and (previous > ahead or failure == '') then
    verdict = 'G'
  else
    if slot == ahead and failure == '' then
      verdict = 'D'
    elseif is_disabled(disabled[index], slot) then
      verdict = skip(id, marker, 'disabled')
    else
      verdict = publish(id, name, queue, timeout, marker, data, job)
    end
    if verdict ~= 'B' then
      spelled[slot] = spelled[slot] or digits(slot)
      moves = moves + 2
      moved[moves - 1], moved[moves] = name, spelled[slot]
      if local_time then
        local_moves = local_moves + 2
        moved_local[local_moves - 1], moved_local[local_moves] = name, local_time
      end
      if ahead >= 0 and ahead <= slot then
        if ahead == slot then replace_failure(name, failure) end
        redis.call('HDEL', key.ahead, name)
      end
    end
  end
  verdicts[index] = verdict
end

if moves > 0 then redis.call('HSET', key.cursors, unpack(moved)) end
if local_moves > 0 then redis.call('HSET', key.local_cursors, unpack(moved_local)) end
return close(verdicts, discarded)
