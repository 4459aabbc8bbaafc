#!lua flags=allow-oom
-- Tries commands on keys of no importance. With the line above, a full Redis allows that, while a
-- read-only one refuses the script, and one before version 7 cannot read it.
--
-- KEYS     the keys
-- ARGV[1]  'write' or 'delete' them, or 'try' on them every command that a decision may need

local function run(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then
    local command = ... == 'SET' and 'SET with PXAT' or ...
    error(redis.error_reply('UNFIT it cannot run ' .. command .. ': ' .. reply.err))
  end
  return reply
end

local expiry_ms = string.format('%d000', run('TIME')[1] + 10)
for _, key in ipairs(KEYS) do
  if ARGV[1] == 'try' then
    -- Nothing is written until it is certain that it can be deleted again.
    run('DEL', key)
    run('MGET', key)
    run('LLEN', key)
    run('LRANGE', key, '0', '1')
    run('LINDEX', key, '0')
    run('LTRIM', key, '0', '0')
    run('PEXPIREAT', key, expiry_ms)
    run('RPUSH', key, '1')
    run('DEL', key)
  end
  if ARGV[1] ~= 'delete' then
    run('SET', key, '1', 'PXAT', expiry_ms)
  end
  if ARGV[1] ~= 'write' then
    run('DEL', key)
  end
end
