-- Decides the requests in order. It changes `stored`, and writes nothing to Redis.
--
-- This first pass finds out what fits, as Terms::fit does. A usual charge is one that fits, and whose
-- whole cost goes into the current window of a counter that is no log. It is carried out at once, and the
-- second pass takes that back if the request is refused. All is in one loop, with the terms in plain
-- variables, because each call of a function would add a twentieth to the cost of a decision.

local ENDS_REQUEST = 2
local COUNTER_BYTES, CHARGE_BYTES, TERMS_BYTES = 24, 10, 108

-- The pieces of the reply: the time, and then a snapshot for each charge. Until the second pass has
-- carried out a charge that is not usual, its piece says whether it fits.
local reply = { pack('<d', now), false }

-- The terms of the latest charge, which the next one usually shares.
local current_terms_at, algorithm, is_log, further
local asked, count, period, cost, stamp, may_hold, adds_whole_up_to, max_delay, ahead

-- The request in hand has the pieces of the reply from `first` to `piece`.
local first, piece, all_usual, all_fit = 2, 1, true, true
-- These are made when they are first needed.
local before, conclude, exceptions, refused_until

for charge_at = first_charge_at, #charges, CHARGE_BYTES do
  local counter, terms_at, ending = unpack_from('<HIB', charges, charge_at)
  piece = piece + 1
  if terms_at ~= current_terms_at then
    local family
    family, asked, count, period, cost, stamp, may_hold, adds_whole_up_to, max_delay, ahead =
      unpack_from('<BBdddddddd', all_terms, terms_at)
    current_terms_at, further = terms_at, terms_at + TERMS_BYTES
    algorithm, asked = algorithms[family], asked == 1
    is_log = algorithm.is_log
  end

  -- Every value is checked here before anything else reads it.
  local value = stored[counter]
  local a, b, c, held
  if is_log then
    if type(value) ~= 'table' then
      value = algorithm.open(keys[counter], period, value)
      stored[counter] = value
    end
    held = algorithm.held(value, asked)
  elseif value then
    if #value == 2 * COUNTER_BYTES then
      -- It holds two counters: first what was admitted, and then that with what was reported.
      value = asked and string.sub(value, 1, COUNTER_BYTES) or string.sub(value, COUNTER_BYTES + 1)
      stored[counter] = value
    elseif #value ~= COUNTER_BYTES then
      discard(keys[counter])
    end
    a, b, c = unpack_from('<ddd', value)
    if not (a >= 0 and b >= 0 and c >= 0 and a + b < 2 ^ 53 and c < 2 ^ 53 and (a + b + c) % 1 == 0) then
      discard(keys[counter])
    end
    a, b, c, held = algorithm.advance(a, b, c, count, period, further)
  else
    a, b, c, held = algorithm.advance(0, 0, 0, count, period, further)
  end

  local fits = held <= may_hold
  if fits and max_delay >= 0 then
    -- The request's turn in a leaky bucket must come within the time that its client will wait.
    local most, most_parts = mul_div(max_delay, count, period)
    fits = a + ahead < most or (a + ahead == most and b <= most_parts)
  end

  if fits and held <= adds_whole_up_to and stamp >= c then
    if ending ~= ENDS_REQUEST or not all_usual then
      local slot = 2 * (piece - first) + 1
      before = before or {}
      before[slot], before[slot + 1] = value, empty_at[counter] or false
    end
    a = a + cost
    value = pack('<ddd', a, b, c)
    stored[counter], reply[piece] = value, value
    empty_at[counter] = algorithm.empty_at(a, b, c, count, period, further)
  else
    reply[piece], all_usual, all_fit = fits, false, all_fit and fits
  end

  if ending == ENDS_REQUEST then
    if not all_usual then
      if not conclude then
        local record
        record, refused_until = load_record(stored, empty_at)
        conclude, exceptions = load_conclude(stored, empty_at, reply, algorithms, record, record_claim)
      end
      conclude(first, piece, all_fit, before)
    end
    first, all_usual, all_fit = piece + 1, true, true
  end
end
