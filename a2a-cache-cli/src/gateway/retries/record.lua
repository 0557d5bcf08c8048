-- Writes the record of a send, unless another try of it has one.
-- KEYS: the record, and the key that exists while its gateway is running it.
-- ARGV: the record, the milliseconds to keep it, those for the second key or '', and '' if there may be no record yet.
-- Returns nothing if it is this try's record now. Otherwise the other try's, or '' if that has gone, and whether it is alive.
local ours, stored = cjson.decode(ARGV[1]), redis.call('GET', KEYS[1])
if stored then
  local is_json, theirs = pcall(cjson.decode, stored)
  if not is_json or type(theirs) ~= 'table' then return { '', 0 } end
  if theirs.try ~= ours.try and theirs.state ~= 'notRun' then return { stored, redis.call('EXISTS', KEYS[2]) } end
  -- Writes may arrive twice, and out of order.
  if theirs.try == ours.try and theirs.version > ours.version then return end
elseif ARGV[4] ~= '' then
  return { '', 0 }
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
if ARGV[3] == '' then redis.call('DEL', KEYS[2]) else redis.call('SET', KEYS[2], '', 'PX', ARGV[3]) end
