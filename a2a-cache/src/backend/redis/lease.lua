-- Everything that is done to a lease. KEYS: the lease, then the guards to take on or the entry to store.
-- ARGV: the start of the guards' keys, the action, the holder, milliseconds, and the entry to store.
local lease = KEYS[1]
local guard_prefix, action, holder, ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local state = redis.pcall('HMGET', lease, 'holder', 'guards', 'since', 'failures')
if state.err then
  redis.call('DEL', lease)
  state = {}
end
local failures = tonumber(state[4]) or 0

-- The lease's guards as a list of keys, or nil if it is void: an invalidation deleted one of them.
-- A guard that a resharding has taken to another node can't be read, and counts as deleted.
local function standing_guards()
  if not state[1] then return nil end
  local keys = {}
  for name, token in string.gmatch(state[2], '"([^"]+)":"([^"]+)"') do
    keys[#keys + 1] = guard_prefix .. name
    if redis.pcall('GET', keys[#keys]) ~= token then return nil end
  end
  return keys
end

-- Guards outlive whatever they vouch for.
local function prolong(keys)
  for _, key in ipairs(keys) do
    if ms == 'never' then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, ms, 'GT') end
  end
end

local guards = standing_guards()

local time = redis.call('TIME')

-- `list` with the guards that KEYS names, which are made if need be. No token is ever used
-- twice, so a guard that was deleted or evicted never vouches again.
local function with_named_guards(list)
  local fresh, keys, pairs = string.sub(holder, 1, 8) .. time[1] .. time[2], {}, { list }
  for i = 2, #KEYS do
    local key, name = KEYS[i], string.sub(KEYS[i], #guard_prefix + 1)
    if not string.find(list or '', '"' .. name .. '":', 1, true) then
      local token = redis.call('SET', key, fresh, 'NX', 'GET', 'PX', ms) or fresh
      keys[#keys + 1], pairs[#pairs + 1] = key, '"' .. name .. '":"' .. token .. '"'
    end
  end
  prolong(keys)
  return table.concat(pairs, ',')
end

-- Returns whether it is granted, its age, and the failures.
if action == 'claim' then
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if guards then
    return { state[1] == holder and 1 or 0, math.max(0, now - state[3]), failures }
  end
  redis.call('HSET', lease, 'holder', holder, 'guards', with_named_guards(nil), 'since', now)
  redis.call('PEXPIRE', lease, ms)
  return { 1, 0, failures }
end

if state[1] ~= holder then return 0 end
if not guards then
  -- Otherwise it would stand again once its guards are on one node, with nobody to release it.
  redis.call('DEL', lease)
  return 0
end

if action == 'renew' then
  prolong(guards)
  redis.call('PEXPIRE', lease, ms)
  redis.call('HSET', lease, 'guards', with_named_guards(state[2]))
elseif action == 'store' then
  -- Redis checks its memory limit only at a script's first write.
  local entry, guarded = KEYS[2], '{"guards":{' .. state[2] .. '},"entry":' .. ARGV[5] .. '}'
  if ms == 'never' then redis.call('SET', entry, guarded) else redis.call('SET', entry, guarded, 'PX', ms) end
  prolong(guards)
  redis.call('DEL', lease)
elseif action == 'fail' then
  redis.call('DEL', lease)
  redis.call('HSET', lease, 'failures', failures + 1)
  redis.call('PEXPIRE', lease, ms)
else
  redis.call('DEL', lease)
end
return 1
