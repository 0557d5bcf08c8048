#!lua
-- Stores a task, and drops its owner's oldest. Returns 0, and stores nothing, if it needs the answer.
local index, task, answer = unpack(KEYS)
local task_prefix, member, created, oldest, life, most, record, json = unpack(ARGV)

if redis.call('PEXPIRE', answer, life) == 0 then
  if json == '' then return 0 end
  redis.call('SET', answer, json, 'PX', life)
end
redis.call('SET', task, record, 'PX', life)
redis.call('ZADD', index, created, member)
redis.call('PEXPIRE', index, life)
redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. oldest)
if redis.call('ZCARD', index) > tonumber(most) then
  redis.call('DEL', task_prefix .. string.match(redis.call('ZPOPMIN', index)[1], '^%S+'))
end
return 1
