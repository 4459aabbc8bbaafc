-- Signs the roster of replicas. Returns how many have signed it lately, and how many of those have
-- another number of hash tags.
--
-- KEYS[1]  the roster: for each replica, its name in 8 bytes, and then two doubles, which are the
--          time when it last signed and its number of hash tags
-- ARGV[1]  this replica's name
-- ARGV[2]  its number of hash tags

local ENTRY, ENTRY_BYTES, COUNTS_FOR_MS = '<c8dd', 24, 3500

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local roster = redis.call('MGET', KEYS[1])[1] or ''
local own_tags = tonumber(ARGV[2])

local present, differing = { struct.pack(ENTRY, ARGV[1], now, own_tags) }, 0
for start = 1, #roster - ENTRY_BYTES + 1, ENTRY_BYTES do
  local name, signed, tags = struct.unpack(ENTRY, roster, start)
  if name ~= ARGV[1] and math.abs(now - signed) < COUNTS_FOR_MS then
    present[#present + 1] = string.sub(roster, start, start + ENTRY_BYTES - 1)
    differing = differing + (tags == own_tags and 0 or 1)
  end
end

redis.call('SET', KEYS[1], table.concat(present), 'PX', COUNTS_FOR_MS)
return { #present, differing }
