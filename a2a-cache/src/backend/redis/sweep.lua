-- Deletes entries that their guards no longer vouch for, and guards that can vouch for nothing. It scans
-- one batch, which takes a few milliseconds, and returns the next cursor.
-- KEYS: two absent keys of a slot on the node to scan. ARGV: the cursor, the pattern.
local tokens = {}
local function token_of(guard)
  if tokens[guard] == nil then tokens[guard] = redis.call('GET', guard) end
  return tokens[guard]
end

local function is_dead_entry(key, guard_prefix)
  local start = redis.call('GETRANGE', key, 0, 1023)
  -- 1,024 tags take about 110 KB.
  if not string.find(start, '}', 1, true) then start = redis.call('GETRANGE', key, 0, 262143) end
  for name, token in string.gmatch(string.match(start, '^{"guards":{([^}]*)') or '', '"([^"]+)":"([^"]+)"') do
    if token_of(guard_prefix .. name) ~= token then return true end
  end
  return false
end

-- `lease.lua` says how a token names the `all` that it was made under.
local function is_dead_guard(key, guard_prefix)
  local all, made_under = token_of(guard_prefix .. 'all'), string.match(token_of(key) or '', '@(.*)')
  return not all or (made_under and made_under ~= string.sub(all, 1, 8))
end

local batch = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 500, 'TYPE', 'string')
for _, key in ipairs(batch[2]) do
  local prefix, kind = string.match(key, '^(.-}:)(%a*)')
  local is_dead = (kind == 'entry' and is_dead_entry) or (kind == 'guard' and is_dead_guard)
  if is_dead and is_dead(key, prefix .. 'guard:') then redis.call('UNLINK', key) end
end
return batch[1]
