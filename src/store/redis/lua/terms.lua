-- Unpacks the distinct terms of this call. batch.rs has their layout.

local GCRA, TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, LOG, SLIDING_COUNTER = 1, 2, 3, 4, 5, 6
local TERMS_BYTES = 110

-- The algorithms that have been loaded, by number.
local algorithms = { false, false, false, false, false, false }
local all_terms = {}
-- In a call that records usage from an outage: the values as they were read. Otherwise false.
local before_settlement = false

for start = 1, #ARGV[2], TERMS_BYTES do
  local packed = ARGV[2]
  local number, action, role, asked, always, has_calendar = byte(packed, start, start + 5)
  local count, capacity, ceiling, period, cost, ahead, max_delay, boundaries_start =
    unpack_from('<ddddddd', packed, start + 6)
  local first, second, stamp = unpack_from('<ddd', packed, boundaries_start + COUNTER_BYTES)

  if not algorithms[number] then
    if number == GCRA or number == TOKEN_BUCKET or number == LEAKY_BUCKET then
      algorithms[number] = load_bucket()
    elseif number == FIXED_WINDOW then
      algorithms[number] = load_fixed_window()
    elseif number == LOG then
      algorithms[number] = load_sliding_log()
    elseif number == SLIDING_COUNTER then
      algorithms[number] = load_sliding_counter()
    else
      error('unknown algorithm')
    end
  end

  local adds = action == SPEND or action == RECORD
  local may_stay = capacity - ahead - (cost > 0 and cost or 1)
  local terms = {
    algorithm = algorithms[number], action = action, role = role,
    asked = asked == 1, always = always == 1,
    count = count, ceiling = ceiling, period = period,
    cost = cost, ahead = ahead, stamp = stamp, adds = adds,
    -- The terms fit while the counter holds no more than this.
    may_hold = action == SPEND and may_stay or math.huge,
    -- Up to this level, the whole cost is added to the first of the counter's numbers.
    adds_whole_up_to = adds and cost > 0 and number ~= LOG and ceiling - cost or -1,
  }
  -- Few terms have these, so they are left out of the table until they are needed.
  if max_delay >= 0 then
    terms.max_delay = max_delay
  end
  if has_calendar == 1 then
    terms.boundaries = { unpack_from('<ddd', packed, boundaries_start) }
  end
  if action == GIVE_BACK then
    terms.charged = { first, second, stamp }
  end
  if number == LOG then
    terms.total, terms.may_stay = terms.asked and 1 or 2, math.max(0, may_stay)
  end
  if action == RECORD and not before_settlement then
    before_settlement = { unpack(stored) }
  end
  all_terms[#all_terms + 1] = terms
end
