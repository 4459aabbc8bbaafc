-- Returns the server's maxmemory-policy, or nothing if this user may not see it.
--
-- KEYS[1]  any key of that server, by which a proxy finds it

local info = redis.pcall('INFO', 'memory')
return type(info) == 'string' and string.match(info, 'maxmemory_policy:(%S+)')
