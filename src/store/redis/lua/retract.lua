-- Drops pairs of elements from the end of a list, for as long as the second starts with ARGV[1].

while string.sub(redis.call('LINDEX', KEYS[1], '-1') or '', 1, #ARGV[1]) == ARGV[1] do
  redis.call('LTRIM', KEYS[1], '0', '-3')
end
