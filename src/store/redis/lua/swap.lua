-- Sets a key only if it holds what the caller expects. Returns 1 if it did.
--
-- ARGV  the expected value, which is empty for none; the new value; its milliseconds to live

if (redis.call('MGET', KEYS[1])[1] or '') ~= ARGV[1] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
