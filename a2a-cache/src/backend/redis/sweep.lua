-- Frees one batch of entries that their guards no longer vouch for, and returns the next cursor.
-- KEYS: two absent keys of a slot on the node to scan. ARGV: the cursor, the pattern.
local batch = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 100, 'TYPE', 'string')
local tokens = {}
for _, key in ipairs(batch[2]) do
  local guard_prefix = string.match(key, '^.-}:') .. 'guard:'
  local guards = string.match(redis.call('GETRANGE', key, 0, 1023), '^{"guards":{([^}]*)') or ''
  for name, token in string.gmatch(guards, '"([^"]+)":"([^"]+)"') do
    local guard = guard_prefix .. name
    if tokens[guard] == nil then tokens[guard] = redis.call('GET', guard) end
    if tokens[guard] ~= token then
      redis.call('UNLINK', key)
      break
    end
  end
end
return batch[1]
