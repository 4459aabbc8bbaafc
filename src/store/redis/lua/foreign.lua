-- Returns 1 if this server refuses to read one of these keys because its slot is on another node.
--
-- ARGV  the keys, which are not declared, so that the call is not redirected
--
-- Each is read on its own. After a script has named two slots in one command, Valkey 9.1 fails every
-- script of every client until it is restarted.

for _, key in ipairs(ARGV) do
  local reply = redis.pcall('MGET', key)
  if reply.err then
    return string.find(reply.err, 'non local key', 1, true) and 1 or 0
  end
end
return 0
