-- Decides the requests in order. It changes `stored`, and writes nothing to Redis.

local ENFORCED, QUOTA = 0, 1
local ENDS_NOTHING, ENDS_REQUEST = 0, 2

-- The pieces of the reply: the time, and then a snapshot for each charge.
local reply, replied = { pack('<d', now), false, false }, 1
-- These are made when they are first needed.
local exceptions, record, record_claim

-- What the first pass over a request leaves for the second. It is one flat table with eight slots
-- for each charge, since a table for each would cost more than its decision:
--   1, 2  the counter's index, and the terms
--   3     whether the charge fits
--   4     the value that it was judged by
--   5, 6  in the usual case, the value with the cost added, and when that will hold nothing
--   7     whether all the charges of its group fit
--   8     the index of its amounts
local SLOTS = 8
local in_hand = { false, false, false, false, false, false, false, false }

local charges, position = ARGV[3], 1
local last_position = #charges
while position <= last_position do
  -- The first pass finds out what fits. It is the twin of Terms::fit and Admission::of.
  local top, group_start = 0, 0
  local group_has_room, enforced_is_full = true, false
  local has_quota, some_quota_has_room = false, false
  repeat
    local counter_low, counter_high, terms_low, terms_high, amounts_low, amounts_high, ending =
      byte(charges, position, position + 6)
    charge_at, position = position, position + CHARGE_BYTES
    local counter = counter_low + 256 * counter_high
    local terms = all_terms[terms_low + 256 * terms_high]
    local algorithm, amounts = terms.algorithm, amounts_low + 256 * amounts_high
    if terms.amounts ~= amounts then
      take_amounts(terms, amounts)
    end

    -- Every value is checked here before anything else reads it. A function for that would cost a
    -- twentieth of the decision.
    local value = stored[counter]
    local a, b, c, held
    if algorithm.is_log then
      if type(value) ~= 'table' then
        value = algorithm.open(terms, keys[counter], value)
        stored[counter] = value
      end
      held = algorithm.held(terms, value)
    elseif value then
      if #value ~= COUNTER_BYTES then
        value = keep_one_of_two(terms, counter)
      end
      a, b, c = unpack_from('<ddd', value)
      if not (a >= 0 and b >= 0 and c >= 0 and a + b < EXACT and c < EXACT and (a + b + c) % 1 == 0) then
        discard(keys[counter])
      end
      a, b, c, held = algorithm.advance(terms, a, b, c)
    else
      a, b, c, held = algorithm.advance(terms, 0, 0, 0)
    end

    local fits = held <= terms.may_hold
    if fits and terms.max_delay then
      -- The request's turn in a leaky bucket must come within the time that its client will wait.
      local most, most_parts = mul_div(terms.max_delay, terms.count, terms.period)
      local before = a + terms.ahead
      fits = before < most or (before == most and b <= most_parts)
    end

    -- The usual case is a whole cost that goes into the current window of a counter that is no log.
    -- It is worked out here, while the numbers are at hand.
    local spent_value, spent_empty_at = false, false
    if fits and held <= terms.adds_whole_up_to and terms.stamp >= c then
      a = a + terms.cost
      spent_value = pack('<ddd', a, b, c)
      spent_empty_at = algorithm.empty_at(terms, a, b, c)
    end

    -- If that is all of the request, it is admitted whatever its role, and needs no second pass.
    if spent_value and top == 0 and ending == ENDS_REQUEST then
      replied = replied + 1
      stored[counter], empty_at[counter], reply[replied] = spent_value, spent_empty_at, spent_value
      break
    end

    in_hand[top + 1], in_hand[top + 2] = counter, terms
    in_hand[top + 3], in_hand[top + 4] = fits, value
    in_hand[top + 5], in_hand[top + 6] = spent_value, spent_empty_at
    in_hand[top + 7], in_hand[top + 8] = true, amounts
    top = top + SLOTS

    group_has_room = group_has_room and fits
    if ending ~= ENDS_NOTHING then
      if not group_has_room then
        enforced_is_full = enforced_is_full or terms.role == ENFORCED
        for at = group_start, top - 1, SLOTS do
          in_hand[at + 7] = false
        end
      end
      if terms.role == QUOTA then
        has_quota = true
        some_quota_has_room = some_quota_has_room or group_has_room
      end
      group_start, group_has_room = top, true
    end
  until ending == ENDS_REQUEST
  local admitted = not enforced_is_full and (some_quota_has_room or not has_quota)

  -- The second pass carries the charges out.
  for at = 0, top - 1, SLOTS do
    local counter, spent_value = in_hand[at + 1], in_hand[at + 5]
    local spent = admitted and in_hand[at + 7]
    -- The value has changed since the first pass if the request names this counter twice.
    local is_unchanged = stored[counter] == in_hand[at + 4]
    replied = replied + 1
    if spent and spent_value and is_unchanged then
      stored[counter], empty_at[counter] = spent_value, in_hand[at + 6]
      reply[replied] = spent_value
    else
      record = record or load_record()
      local charge_index, terms, fits = replied - 2, in_hand[at + 2], in_hand[at + 3]
      charge_at = 1 + charge_index * CHARGE_BYTES
      if terms.amounts ~= in_hand[at + 8] then
        take_amounts(terms, in_hand[at + 8])
      end
      if terms.claim_lasts then
        record_claim = record_claim or load_claims(record)
        reply[replied], spent = record_claim(terms, counter, spent, fits)
      else
        local last_did_not_fit = at > 0 and not in_hand[at - SLOTS + 3]
        reply[replied] = record(terms, counter, spent, fits, last_did_not_fit)
      end
      if not spent then
        exceptions = exceptions or {}
        exceptions[#exceptions + 1] = pack('<HB', charge_index, fits and 1 or 0)
      end
    end
  end
end
