-- Writes each counter and claim that has changed, once, and returns the reply.

local LATEST_EXPIRY = now + 100 * 365 * 86400e6
-- Turning a number into text costs as much as a decision, so expiries are whole seconds, and the
-- text of each is remembered.
local expiry_texts = {}

for counter = 1, #keys do
  local at, value = empty_at[counter], stored[counter]
  if at == true then
    -- A list saves itself, and leaves no value to set.
    at, value = value.algorithm.save(value)
  end
  if at == 0 then
    call('DEL', keys[counter])
  elseif at then
    local expiry = (at < LATEST_EXPIRY and at or LATEST_EXPIRY) + expiry_shift_us
    local second = expiry / 1e6 + 1
    second = second - second % 1
    local expiry_ms = expiry_texts[second] or string.format('%d000', second)
    expiry_texts[second] = expiry_ms
    if not value then
      call('PEXPIREAT', keys[counter], expiry_ms)
    elseif before_settlement and before_settlement[counter] then
      -- Usage is recorded under the limit of its own time, which may have been lowered since. That
      -- must not cut short the life of a counter that has been charged under the new one.
      call('SET', keys[counter], value, 'KEEPTTL')
      call('PEXPIREAT', keys[counter], expiry_ms, 'GT')
    else
      call('SET', keys[counter], value, 'PXAT', expiry_ms)
    end
  end
end

-- A key expires when the limit that last charged it has drained it. Under a lower limit that would
-- be sooner than its refusal says.
if refused_until then
  for counter, at in pairs(refused_until) do
    local expiry = math.min(at, LATEST_EXPIRY) + expiry_shift_us
    call('PEXPIREAT', keys[counter], string.format('%d', math.ceil(expiry / 1e3)), 'GT')
  end
end

if exceptions then
  piece = piece + 1
  reply[piece] = table.concat(exceptions)
end
return table.concat(reply, '', 1, piece)
