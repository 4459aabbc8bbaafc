-- Unpacks the distinct terms of this call. batch.rs has their layout.

local GCRA, TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, LOG, SLIDING_COUNTER, CONCURRENT, BAN = 1, 2, 3, 4, 5, 6, 7, 8

-- The algorithms that have been loaded, by number.
local algorithms = { false, false, false, false, false, false, false, false }
local all_terms = {}
-- In a call that records usage from an outage: the values as they were read. Otherwise false.
local before_settlement = false

local packed, start = ARGV[2], 1
while start <= #packed do
  local number, action, role, asked, always, further = byte(packed, start, start + 5)
  local count, capacity, ceiling, period, cost, ahead, max_delay, claim_lasts, first, second, stamp, rest =
    unpack_from('<ddddddddddd', packed, start + 6)
  start = rest + 8 * further

  local algorithm = algorithms[number]
  if not algorithm then
    if number == GCRA or number == TOKEN_BUCKET or number == LEAKY_BUCKET then
      algorithm = load_bucket()
    elseif number == FIXED_WINDOW then
      algorithm = load_fixed_window()
    elseif number == LOG then
      algorithm = load_sliding_log()
    elseif number == SLIDING_COUNTER then
      algorithm = load_sliding_counter()
    elseif number == CONCURRENT then
      algorithm = load_places()
    elseif number == BAN then
      algorithm = load_ban()
    else
      error('unknown algorithm')
    end
    algorithms[number] = algorithm
  end

  local adds = action == SPEND or action == RECORD
  local is_plain = adds and cost > 0 and claim_lasts == 0 and not algorithm.is_log
  local may_stay = capacity - ahead - (cost > 0 and cost or 1)
  local terms = {
    algorithm = algorithm, action = action, role = role,
    asked = asked == 1, always = always == 1,
    count = count, ceiling = ceiling, period = period,
    cost = cost, ahead = ahead, stamp = stamp, adds = adds,
    -- The terms fit while the counter holds no more than this.
    may_hold = (action == SPEND or action == STRIKE) and may_stay or math.huge,
    -- Up to this level, the whole cost is added to the first of the counter's numbers.
    adds_whole_up_to = is_plain and ceiling - cost or -1,
  }
  -- Few terms have these, so they are left out of the table until they are needed.
  if max_delay >= 0 then
    terms.max_delay = max_delay
  end
  if claim_lasts > 0 then
    terms.claim_lasts = claim_lasts
  end
  if further > 0 then
    terms.further = {}
    for index = 1, further do
      terms.further[index], rest = unpack_from('<d', packed, rest)
    end
  end
  if action == GIVE_BACK or action == MERGE then
    terms.charged = { first, second, stamp }
  elseif action == SETTLE then
    terms.estimate, terms.leaves_a_mark = first, second == 1
  end
  if algorithm.is_log then
    terms.total, terms.may_stay = terms.asked and 1 or 2, math.max(0, may_stay)
  end
  if action == RECORD and not before_settlement then
    before_settlement = {}
    for index = 1, #keys do
      before_settlement[index] = stored[index]
    end
  end
  all_terms[#all_terms + 1] = terms
end
