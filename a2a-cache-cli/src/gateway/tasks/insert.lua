#!lua
-- Stores a task, and drops its owner's oldest.
local index, task = unpack(KEYS)
local task_prefix, member, created, oldest, life, most, record = unpack(ARGV)

redis.call('SET', task, record, 'PX', life)
redis.call('ZADD', index, created, member)
redis.call('PEXPIRE', index, life)
redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. oldest)
if redis.call('ZCARD', index) > tonumber(most) then
  redis.call('DEL', task_prefix .. string.match(redis.call('ZPOPMIN', index)[1], '^%S+'))
end
