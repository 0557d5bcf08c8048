#!lua flags=allow-oom
-- Reads and appends to a namespace's log of invalidations. KEYS: the log.
-- ARGV: the newest id that the caller knows of, its cursor, then the origin and target to append.
-- Returns whether that id is accounted for, the newest id, and the entries from the cursor on.
local log, witness, cursor = KEYS[1], ARGV[1], ARGV[2]
local LENGTH, DAY = 10000, 86400000

local function is_trimmed(id)
  return redis.call('XLEN', log) >= LENGTH and #redis.call('XRANGE', log, '-', id, 'COUNT', 1) == 0
end

local intact = witness == '' or #redis.call('XRANGE', log, witness, witness) == 1 or is_trimmed(witness)

if ARGV[3] then
  redis.call('XADD', log, 'MAXLEN', LENGTH, '*', 'origin', ARGV[3], 'target', ARGV[4])
elseif redis.call('XLEN', log) == 0 then
  redis.call('XADD', log, '*', 'origin', '', 'target', '')
end
if redis.call('PTTL', log) < DAY / 2 then redis.call('PEXPIRE', log, DAY) end

local entries = {}
if cursor ~= '' then
  for i, entry in ipairs(redis.call('XRANGE', log, cursor, '+')) do
    entries[i] = { entry[1], entry[2][2] or '', entry[2][4] or '' }
  end
end
return { intact and 1 or 0, redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1][1], entries }
