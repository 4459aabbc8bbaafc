-- Unpacks the distinct terms of this call. batch.rs has their layout, and that of their amounts.

local GCRA, TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, LOG, SLIDING_COUNTER, CONCURRENT, BAN = 1, 2, 3, 4, 5, 6, 7, 8

-- The algorithms that have been loaded, by number.
local algorithms = { false, false, false, false, false, false, false, false }
local all_terms = {}
-- In a call that records usage from an outage: the values as they were read. Otherwise false.
local before_settlement = false

local packed, start = ARGV[2], 1
while start <= #packed do
  local number, action, role, asked, always, further = byte(packed, start, start + 5)
  local count, capacity, ceiling, period, max_delay, claim_lasts, rest = unpack_from('<dddddd', packed, start + 6)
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

  local terms = {
    algorithm = algorithm, action = action, role = role,
    asked = asked == 1, always = always == 1, adds = action == SPEND or action == RECORD,
    count = count, capacity = capacity, ceiling = ceiling, period = period,
    -- `take_amounts` fills these in.
    amounts = 0, cost = 0, ahead = 0, stamp = 0, may_hold = 0, adds_whole_up_to = 0,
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
  if algorithm.is_log then
    terms.total = terms.asked and 1 or 2
  end
  if action == RECORD and not before_settlement then
    before_settlement = {}
    for index = 1, #keys do
      before_settlement[index] = stored[index]
    end
  end
  all_terms[#all_terms + 1] = terms
end

-- Gives the terms the amounts with this index. A table for each cost would take four times as long.
local function take_amounts(terms, index)
  local cost, ahead, first, second, stamp = unpack_from('<ddddd', ARGV[4], 1 + (index - 1) * AMOUNTS_BYTES)
  local action, is_log = terms.action, terms.algorithm.is_log
  local may_stay = terms.capacity - ahead - (cost > 0 and cost or 1)
  local is_plain = terms.adds and cost > 0 and not terms.claim_lasts and not is_log
  terms.amounts, terms.cost, terms.ahead, terms.stamp = index, cost, ahead, stamp
  -- The terms fit while the counter holds no more than this.
  terms.may_hold = (action == SPEND or action == STRIKE) and may_stay or math.huge
  -- Up to this level, the whole cost is added to the first of the counter's numbers.
  terms.adds_whole_up_to = is_plain and terms.ceiling - cost or -1
  if action == GIVE_BACK or action == MERGE then
    terms.charged = { first, second, stamp }
  elseif action == SETTLE then
    terms.estimate, terms.leaves_a_mark = first, second == 1
  end
  if is_log then
    terms.may_stay = math.max(0, may_stay)
  end
end
