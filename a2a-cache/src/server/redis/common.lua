-- Starts both scripts. KEYS[1] is what every key starts with; `docs/format.md` describes the keys.
local base = KEYS[1]
local index, catalog, expiry, turns = base .. 'index', base .. 'catalog', base .. 'expiry', base .. 'turns'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A task is listed once for each set of filters that it matches. `place` is owner|context|state|time.
local function rows(id, place)
  local owner, context, state, time = string.match(place, '^(.-)|(.-)|(.-)|(.*)$')
  local at = '|' .. time .. '|' .. id
  return owner .. '||' .. at, owner .. '||' .. state .. at,
    owner .. '|' .. context .. '|' .. at, owner .. '|' .. context .. '|' .. state .. at
end

-- Takes a task out of the keys that all tasks share.
local function unlist(id)
  local place, receipts = unpack(redis.call('HMGET', catalog, 'place:' .. id, 'receipts:' .. id))
  if place then redis.call('ZREM', index, rows(id, place)) end
  for key in string.gmatch(receipts or '', '%S+') do redis.call('HDEL', catalog, 'receipt:' .. key) end
  redis.call('HDEL', catalog, 'place:' .. id, 'receipts:' .. id)
  redis.call('ZREM', expiry, id)
  redis.call('ZREM', turns, id)
end

local function unlist_expired(most)
  for _, id in ipairs(redis.call('ZRANGE', expiry, '-inf', '(' .. now, 'BYSCORE', 'LIMIT', 0, most)) do
    unlist(id)
  end
end

-- The content's digest and the task's id, unless that task has gone.
local function receipt(key)
  local found = redis.call('HGET', catalog, 'receipt:' .. key)
  return found and redis.call('EXISTS', base .. 'task:' .. string.sub(found, 66)) == 1 and found
end

-- Makes one of the shared keys last for `ms` at least. `size` is the command that counts its items.
local function prolong(key, ms, size, own)
  if ms == 'never' then
    redis.call('PERSIST', key)
  elseif redis.call('PEXPIRE', key, ms, 'GT') == 0 and redis.call(size, key) <= own then
    redis.call('PEXPIRE', key, ms)
  end
end

local function expire(key, ms)
  if ms == 'never' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ms) end
end
