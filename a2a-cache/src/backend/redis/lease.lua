-- Everything that is done to a lease.
-- KEYS: the lease; for a claim or a store, the entry; for a claim or a renewal, the guards to take on.
-- ARGV: the start of the guards' keys, the action, the holder, milliseconds; for a claim its mode, and
-- otherwise the grant that the lease must have, if any; for a store, the entry.
local lease = KEYS[1]
local guard_prefix, action, holder, ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local GUARD = '"([^"]+)":"([^"]+)"'

-- The entry if its guards vouch for it, false if there is none, and '' if it is of another shape.
local function valid_entry()
  local values, tokens = redis.call('MGET', unpack(KEYS, 2)), {}
  if not values[1] then return false end
  local guards = string.match(values[1], '^{"guards":{("all":[^}]*)},"entry":')
  if not guards then return '' end
  for i = 3, #KEYS do tokens[KEYS[i]] = values[i - 1] end
  for name, token in string.gmatch(guards, GUARD) do
    local key = guard_prefix .. name
    if (tokens[key] or redis.pcall('GET', key)) ~= token then return false end
  end
  return values[1]
end

local entry = action == 'claim' and ARGV[5] ~= 'without-reading' and valid_entry()
if entry and ARGV[5] == 'unless-stored' then return { entry, false } end

local state = redis.pcall('HMGET', lease, 'holder', 'guards', 'since', 'failures', 'grant')
if state.err then
  redis.call('DEL', lease)
  state = {}
end
local failures = tonumber(state[4]) or 0

-- The lease's guards as a list of keys, or nil if it is void: one of them was invalidated or evicted.
-- A guard that a resharding has taken to another node can't be read, and counts as deleted.
local function standing_guards()
  if not state[1] then return nil end
  local keys = {}
  for name, token in string.gmatch(state[2], GUARD) do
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

-- `list` with the guards from KEYS[first] on, which are made if need be. No token is ever used twice, so
-- a guard that was deleted or evicted never vouches again. A token ends with the start of the token of
-- `all`, which comes first. Once that has changed, the guard vouches for nothing and is replaced or swept.
local function with_named_guards(list, first, time)
  local fresh, keys, pairs = string.sub(holder, 1, 8) .. time[1] .. time[2], {}, { list }
  local all = list and string.match(list, '"all":"([^"]+)"')
  for i = first, #KEYS do
    local key, name = KEYS[i], string.sub(KEYS[i], #guard_prefix + 1)
    if not string.find(list or '', '"' .. name .. '":', 1, true) then
      local new = all and fresh .. '@' .. string.sub(all, 1, 8) or fresh
      local token = redis.call('SET', key, new, 'NX', 'GET', 'PX', ms) or new
      local made_under = string.match(token, '@(.*)')
      if all and made_under and made_under ~= string.sub(all, 1, 8) then
        redis.call('SET', key, new, 'PX', ms)
        token = new
      end
      if token ~= new then keys[#keys + 1] = key end
      all, pairs[#pairs + 1] = all or token, '"' .. name .. '":"' .. token .. '"'
    end
  end
  prolong(keys)
  return table.concat(pairs, ',')
end

local guards = standing_guards()

-- Returns the entry, and the lease: whether it is granted, its age, the failures, and its grant.
if action == 'claim' then
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  if guards then
    if state[1] == holder then
      prolong(guards)
      redis.call('PEXPIRE', lease, ms)
    end
    return { entry, { state[1] == holder and 1 or 0, math.max(0, now - state[3]), failures, state[5] or 0 } }
  end
  local grant = time[1] .. time[2]
  redis.call('HSET', lease, 'holder', holder, 'guards', with_named_guards(nil, 3, time), 'since', now, 'grant', grant)
  redis.call('PEXPIRE', lease, ms)
  return { entry, { 1, 0, failures, grant } }
end

if state[1] ~= holder or (ARGV[5] ~= '' and ARGV[5] ~= state[5]) then return 0 end
if not guards then
  -- Otherwise it would stand again once its guards are on one node, with nobody to release it.
  redis.call('DEL', lease)
  return 0
end

if action == 'renew' then
  prolong(guards)
  redis.call('PEXPIRE', lease, ms)
  redis.call('HSET', lease, 'guards', with_named_guards(state[2], 2, redis.call('TIME')))
elseif action == 'store' then
  -- Redis checks its memory limit only at a script's first write.
  local guarded = '{"guards":{' .. state[2] .. '},"entry":' .. ARGV[6] .. '}'
  if ms == 'never' then redis.call('SET', KEYS[2], guarded) else redis.call('SET', KEYS[2], guarded, 'PX', ms) end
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
