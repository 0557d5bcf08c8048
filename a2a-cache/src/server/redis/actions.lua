-- Everything but changing a task. ARGV: the action, a task's id or a key, then as each action says.
local action, id = ARGV[1], ARGV[2]
local task, log, push = base .. 'task:' .. id, base .. 'log:' .. id, base .. 'push:' .. id

-- The entries after a version, up to the first gap. A damaged version or log gives none.
local function entries(after, most)
  local found = {}
  for i, entry in ipairs(redis.pcall('XRANGE', log, after + 1, '+', 'COUNT', most)) do
    if entry[1] ~= (after + i) .. '-0' then break end
    found[i] = entry[2][2]
  end
  return found
end

if action == 'load' then
  local fields = redis.pcall('HMGET', task, 'format', 'version', 'snapshot_version', 'turn_since', 'direct', 'owner', 'snapshot')
  if fields.err then return { 1, 0, false, 0, '', '', {} } end
  if not (fields[1] or fields[2] or fields[7]) then return false end
  local version, from = tonumber(fields[2]) or 0, tonumber(fields[3]) or 0
  local since = version > from and entries(from, version - from) or {}
  local snapshot = #since == version - from and fields[7] or ''
  return { tonumber(fields[1]) or 1, version, tonumber(fields[4]) or false, fields[5] and 1 or 0, fields[6] or '', snapshot, since }

elseif action == 'tail' then -- the version to start after, how many at most
  local version, after = tonumber(redis.call('HGET', task, 'version')), tonumber(ARGV[3])
  return version and { version, version > after and entries(after, ARGV[4]) or {} } or false

elseif action == 'receipt' then
  return receipt(id)

elseif action == 'find' then -- the least row, the end of all rows, the end of this page, how many at most
  unlist_expired(200)
  return { redis.call('ZRANGE', index, ARGV[5], ARGV[3], 'BYLEX', 'REV', 'LIMIT', 0, ARGV[6]),
    redis.call('ZLEXCOUNT', index, ARGV[3], ARGV[4]) }

elseif action == 'renew' then -- the holder, the term, the TTL
  if redis.call('HGET', task, 'holder') ~= ARGV[3] then return 0 end
  redis.call('ZADD', turns, now + ARGV[4], id)
  prolong(turns, ARGV[5], 'ZCARD', 1)
  return 1

elseif action == 'lapsed' then
  unlist_expired(200)
  local lapsed = redis.call('ZRANGE', turns, '-inf', '(' .. now, 'BYSCORE', 'LIMIT', 0, 500)
  for _, other in ipairs(lapsed) do
    if redis.call('EXISTS', base .. 'task:' .. other) == 0 then unlist(other) end
  end
  return lapsed

elseif action == 'forget_turn' then
  return redis.call('ZREM', turns, id)

elseif action == 'delete' then
  unlist(id)
  redis.call('DEL', log, push)
  return redis.call('DEL', task)

elseif action == 'push_configs' then
  return redis.call('HVALS', push)

elseif action == 'save_push_config' then -- its id, the config, how many a task may have, the TTL
  if redis.call('HEXISTS', push, ARGV[3]) == 0 and redis.call('HLEN', push) >= tonumber(ARGV[5]) then return 0 end
  redis.call('HSET', push, ARGV[3], ARGV[4])
  local left = redis.call('PTTL', task)
  expire(push, left == -2 and ARGV[6] or left == -1 and 'never' or string.format('%d', left))
  return 1

elseif action == 'delete_push_configs' then -- the id of one, or nothing for all
  return ARGV[3] and redis.call('HDEL', push, ARGV[3]) or redis.call('DEL', push)
end
