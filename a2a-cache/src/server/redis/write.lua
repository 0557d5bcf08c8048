-- One change to one task. Returns its new version, or -1 if it is missing, -2 if it has ended, and -3
-- if the condition does not hold.
local id, ttl, term, request, condition, expected, step = unpack(ARGV, 1, 7)
local state, is_final, time, ends_turn, is_direct, context, snapshot = unpack(ARGV, 8, 14)
local holder, owner, receipt_key, content = unpack(ARGV, 15, 18)
local FIRST_ENTRY, LOG_AFTER_TURN = 19, 600000
local task, log = base .. 'task:' .. id, base .. 'log:' .. id

local old = redis.call('HMGET', task, 'version', 'request', 'final', 'holder', 'step', 'format')
local version = tonumber(old[1])
if version and old[6] ~= '1' then return redis.error_reply('ERR the task is in format ' .. tostring(old[6])) end

-- A request may arrive twice, when its reply was lost.
if old[2] == request then return version end
if condition == 'holds' and old[4] == expected and tonumber(old[5]) >= tonumber(step) then return version end

if holder ~= '' and receipt(receipt_key) then return -3 end
if condition == 'absent' then
  if version then return -3 end
  if redis.call('HEXISTS', catalog, 'place:' .. id) == 1 then unlist(id) end
elseif not version then
  return -1
elseif old[3] then
  if condition ~= 'exists' or old[3] ~= state then return -2 end
elseif condition == 'idle' and (old[1] ~= expected or old[4])
  or condition == 'holds' and old[4] ~= expected
  or condition == 'lapsed' and (old[1] ~= expected or tonumber(redis.call('ZSCORE', turns, id) or now) >= now) then
  return -3
end

-- A copy of a request may also be held up until its sender has made later ones. A first end still counts.
local sender, number = string.match(request, '^(%x+)#(%d+)$')
local last_sender, last_number = string.match(old[2] or '', '^(%x+)#(%d+)$')
if condition == 'exists' and (is_final ~= '1' or old[3]) and sender and sender == last_sender and tonumber(number) < tonumber(last_number) then
  return version
end

version = version or 0
for i = FIRST_ENTRY, #ARGV do
  version = version + 1
  redis.call('XADD', log, version .. '-0', 'entry', ARGV[i])
end
if #ARGV < FIRST_ENTRY then version = version + 1 end

local fields = { 'format', 1, 'version', version, 'request', request }
local function set(name, value) fields[#fields + 1], fields[#fields + 2] = name, value end
if snapshot ~= '' then set('snapshot', snapshot) set('snapshot_version', version) end
if is_final == '1' then set('final', state) end
if is_direct == '1' then set('direct', 1) end
if condition == 'holds' then set('step', step) end
if holder ~= '' then set('owner', owner) set('holder', holder) set('step', 0) set('turn_since', version) end
redis.call('HSET', task, unpack(fields))

if holder ~= '' then
  local receipts = redis.call('HGET', catalog, 'receipts:' .. id) or ''
  redis.call('HSET', catalog, 'receipt:' .. receipt_key, content .. '|' .. id, 'receipts:' .. id, receipts .. ' ' .. receipt_key)
  redis.call('ZADD', turns, now + term, id)
  prolong(turns, ttl, 'ZCARD', 1)
elseif ends_turn == '1' and old[4] then
  redis.call('HDEL', task, 'holder', 'step', 'turn_since')
  redis.call('ZREM', turns, id)
end

local old_place = redis.call('HGET', catalog, 'place:' .. id)
local old_owner, old_context, old_time = string.match(old_place or '|||', '^(.-)|(.-)|.-|(.*)$')
if time == '' then time = old_place and old_time or string.format('%017d000', now) end
local place = table.concat({ holder ~= '' and owner or old_owner, context ~= '' and context or old_context, state, time }, '|')
if place ~= old_place then
  local a, b, c, d = rows(id, place)
  if old_place then redis.call('ZREM', index, rows(id, old_place)) end
  redis.call('ZADD', index, 0, a, 0, b, 0, c, 0, d)
  redis.call('HSET', catalog, 'place:' .. id, place)
end

expire(task, ttl)
expire(base .. 'push:' .. id, ttl)
-- Once a snapshot has all of the log, only subscribers who are behind still read it.
local is_spent = snapshot ~= '' and ends_turn == '1'
expire(log, is_spent and math.min(tonumber(ttl) or LOG_AFTER_TURN, LOG_AFTER_TURN) or ttl)
redis.call('ZADD', expiry, ttl == 'never' and '+inf' or now + ttl, id)
prolong(index, ttl, 'ZCARD', 4)
prolong(expiry, ttl, 'ZCARD', 1)
prolong(catalog, ttl, 'HLEN', 3)
if condition == 'absent' then unlist_expired(8) end
return version
