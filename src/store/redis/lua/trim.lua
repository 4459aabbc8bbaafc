-- Drops the start of a list, unless somebody else has changed that meanwhile.
--
-- ARGV  the index of the last element to drop; what that element must hold

if redis.call('LINDEX', KEYS[1], ARGV[1]) == ARGV[2] then
  redis.call('LTRIM', KEYS[1], string.format('%d', ARGV[1] + 1), '-1')
end
