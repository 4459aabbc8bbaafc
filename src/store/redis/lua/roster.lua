-- Signs the roster of replicas, and returns how many have signed it lately.
--
-- KEYS[1]  the roster: for each replica, its name in 8 bytes and a double with the time it last signed
-- ARGV[1]  this replica's name

local ENTRY_BYTES, COUNTS_FOR_MS = 16, 3500

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local roster = redis.call('MGET', KEYS[1])[1] or ''

local present = { struct.pack('<c8d', ARGV[1], now) }
for start = 1, #roster - ENTRY_BYTES + 1, ENTRY_BYTES do
  local name, signed = struct.unpack('<c8d', roster, start)
  if name ~= ARGV[1] and math.abs(now - signed) < COUNTS_FOR_MS then
    present[#present + 1] = string.sub(roster, start, start + ENTRY_BYTES - 1)
  end
end

redis.call('SET', KEYS[1], table.concat(present), 'PX', COUNTS_FOR_MS)
return #present
