-- Adds to a day's totals, unless this addition has been made already.
-- KEYS: the day's hash. ARGV: the writer's field, the addition's number, the seconds to keep the hash,
-- and then each field and its amount.
local day, writer, number = KEYS[1], ARGV[1], ARGV[2]
if (tonumber(redis.call('HGET', day, writer)) or 0) >= tonumber(number) then return end

-- A script that fails is not undone. So the number comes first, and a retry adds nothing twice.
redis.call('HSET', day, writer, number)
redis.call('EXPIRE', day, ARGV[3])
local failure
for i = 4, #ARGV, 2 do
  local sum = redis.pcall('HINCRBYFLOAT', day, ARGV[i], ARGV[i + 1])
  if type(sum) == 'table' then failure = sum end
end
return failure
