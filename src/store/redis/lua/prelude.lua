-- The first code that a call runs: it reads the arguments and the time. Here too is the arithmetic
-- that several algorithms need.
--
-- A counter is the three numbers of a Rust Snapshot. They are passed around bare, as a, b and c,
-- because a table for each would cost more than the arithmetic. Times are in microseconds.
--
-- Each algorithm but the logs and the ban is a table of functions with the same meaning as in src/algorithm:
--   advance(a, b, c, count, period, further)   the counter as of now, and then the units in use, rounded up
--   empty_at(a, b, c, count, period, further)  when nothing will be in use, or 0 if nothing is
--   add(a, b, c, terms, units)                 the counter with units added at the time of `terms.stamp`
--   undo(a, b, c, terms)                       the counter after a give-back if `terms.charged` is set, or a refund
-- `further` says where in `all_terms` the limit's further numbers are.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack

local charges, all_terms = ARGV[1], ARGV[2]
local now, settles_tabs, uses_claims, uses_bucket, uses_fixed_window, uses_sliding_counter, uses_sliding_log,
  uses_places, uses_ban, first_charge_at = unpack_from('<dBBBBBBBB', charges)

local BUCKET, FIXED_WINDOW, SLIDING_COUNTER, SLIDING_LOG, PLACES, BAN = 1, 2, 3, 4, 5, 6
local algorithms = { false, false, false, false, false, false }

-- Redis cannot be made to follow a test's clock, so a test's keys get a real day before they expire.
local expiry_shift_us = 0
do
  local time = call('TIME')
  local real_now = time[1] * 1e6 + time[2]
  if now < 0 then
    now = real_now
  else
    expiry_shift_us = real_now + 86400e6 - now
  end
end

-- Returns a * b / divisor and its remainder, exactly unless the quotient is past any count. A double
-- holds every whole number below 2 ^ 53.
local function mul_div(a, b, divisor)
  local product = a * b
  if product < 2 ^ 53 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  local quotient = math.floor(product / divisor)
  if quotient > 2 ^ 52 then
    return quotient, 0
  end
  -- The double nearest to x * y, and what it misses by (Dekker's product).
  local function exact_product(x, y)
    local x_split, y_split = x * 134217729, y * 134217729
    local x_high, y_high = x_split - (x_split - x), y_split - (y_split - y)
    local x_low, y_low, nearest = x - x_high, y - y_high, x * y
    return nearest, x_low * y_low - (nearest - x_high * y_high - x_low * y_high - x_high * y_low)
  end
  local _, product_error = exact_product(a, b)
  local multiple, multiple_error = exact_product(quotient, divisor)
  local remainder = (product - multiple) + (product_error - multiple_error)
  while remainder < 0 do
    quotient, remainder = quotient - 1, remainder + divisor
  end
  while remainder >= divisor do
    quotient, remainder = quotient + 1, remainder - divisor
  end
  return quotient, remainder
end

-- Whether a number from Redis is one that a counter can hold.
local function is_count(number)
  return number >= 0 and number < 2 ^ 53 and number % 1 == 0
end

-- Deletes a value that cannot be read, and ends the script. Counters are written only after all
-- have been read, so the service can safely send the same call again.
local function discard(key)
  redis.call('DEL', key)
  error(redis.error_reply('UNREADABLE a counter held an unreadable value'))
end
