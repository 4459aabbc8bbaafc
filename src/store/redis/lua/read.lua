-- Reads the counters and claims of this call. Each is known by its index in `keys`.

local keys = KEYS
-- Each counter's packed value, or false. MGET passes over a list. A log's table is put here when it is opened.
local stored
-- The keys are read in several runs if they have several hash tags, or are very many.
local runs = ARGV[3]
if runs then
  keys, stored = {}, {}
  local declared, arguments = KEYS, ARGV
  for index = 1, #declared do
    keys[index] = declared[index]
  end
  for index = 4, #arguments do
    keys[#declared + index - 3] = arguments[index]
  end
  local before = 0
  for position = 1, #runs, 2 do
    local length = unpack_from('<H', runs, position)
    local values = redis.pcall('MGET', unpack(keys, before + 1, before + length))
    if values.err then
      -- Nothing has been written yet, so the service can safely send the requests again.
      return redis.error_reply('ELSEWHERE ' .. values.err)
    end
    for index = 1, length do
      stored[before + index] = values[index]
    end
    before = before + length
  end
else
  stored = call('MGET', unpack(keys))
end

-- In a call that records usage from an outage: the values as they were read.
local before_settlement
if settles_tabs == 1 then
  before_settlement = {}
  for index = 1, #keys do
    before_settlement[index] = stored[index]
  end
end

-- For each counter that has changed, when it will hold nothing. For a log it is only true, since a
-- log works that out when it is saved.
local empty_at = { false }
