#!lua flags=allow-oom
-- Writes to keys of no importance, or takes them away again. With the line above, a full Redis
-- allows that, while a read-only one refuses the script, and one before version 7 cannot read it.
--
-- KEYS     the keys
-- ARGV[1]  'write', or 'take', which returns 1 if the first key was there

local function run(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then
    local command = ... == 'SET' and 'SET with PXAT' or ...
    error(redis.error_reply('UNFIT it cannot run ' .. command .. ': ' .. reply.err))
  end
  return reply
end

local expiry_ms = string.format('%d000', run('TIME')[1] + 10)
local was_there = run('MGET', KEYS[1])[1]
for _, key in ipairs(KEYS) do
  if ARGV[1] == 'write' then
    run('SET', key, '1', 'PXAT', expiry_ms)
  else
    run('DEL', key)
  end
end
return was_there and 1 or 0
