-- The versions of a schedule from code: a line "rank id roster..." each, the earliest first.
-- The rank is when Redis first saw the version, in microseconds, or 0 for "before the others".

-- The id of a definition, less the digest of its functions: see model/version.py.
local function data_id(definition, notify)
  return '~' .. string.sub(redis.sha1hex(definition .. '\n' .. notify), 1, fixed.data_id_length - 1)
end

local function data_part(id)
  return string.sub(id, 1, fixed.data_id_length)
end

local function read_versions(record)
  local versions = {}
  for rank, id, rest in string.gmatch(record or '', '(%d+) (%S+)([^\n]*)') do
    local rosters = {}
    for roster in string.gmatch(rest, '%S+') do rosters[#rosters + 1] = roster end
    versions[#versions + 1] = {rank = tonumber(rank), id = id, rosters = rosters}
  end
  return versions
end

local function find_version(versions, id)
  for place, version in ipairs(versions) do
    if version.id == id then return version, place end
  end
end

local function insert_version(versions, version)
  local place = #versions + 1
  while place > 1 and versions[place - 1].rank > version.rank do place = place - 1 end
  table.insert(versions, place, version)
end

local function is_declared(version, live)
  for _, roster in ipairs(version.rosters) do
    if live[roster] then return true end
  end
  return false
end

-- A version that no replica declares is remembered too, or its return would count as a new release.
local function pack_versions(versions, live)
  local lines, surplus = {}, #versions - fixed.versions_kept
  for _, version in ipairs(versions) do
    if surplus > 0 and not is_declared(version, live) then
      surplus = surplus - 1
    else
      lines[#lines + 1] = table.concat({digits(version.rank), version.id, unpack(version.rosters)}, ' ')
    end
  end
  return table.concat(lines, '\n')
end
