-- The files that script.rs lists are joined into one script, in that order. batch.rs describes its
-- arguments and its reply.
--
-- A counter is the three numbers of a Rust Snapshot. They are passed around bare, as a, b and c,
-- because a table for each would cost more than the arithmetic. Times are in microseconds.
--
-- Each algorithm but the logs and the ban is a table of functions with the same meaning as in src/algorithm:
--   advance(terms, a, b, c)     the counter as of now, and then the units in use, rounded up
--   add(terms, a, b, c, units)  the counter with units added at the time of `terms.stamp`
--   undo(terms, a, b, c)        the counter after a give-back if `terms.charged` is set, or a refund
--   empty_at(terms, a, b, c)    when nothing will be in use, or 0 if nothing is
--
-- Redis makes every function anew on each call, and a small batch would spend most of its time on
-- that. So whatever a call may not need is made by a `load_` function.

local call, pack, unpack_from, byte = redis.call, struct.pack, struct.unpack, string.byte

local SPEND, GIVE_BACK, RECORD, SETTLE, STRIKE, MERGE, REALIGN = 0, 2, 3, 4, 5, 6, 7
local COUNTER_BYTES, CHARGE_BYTES, AMOUNTS_BYTES = 24, 9, 40
-- A double holds every whole number below this.
local EXACT = 2 ^ 53

-- Where in ARGV[3] the charge starts that is being judged or carried out.
local charge_at

local now = tonumber(ARGV[1])
-- Redis cannot be made to follow a test's clock, so a test's keys get a real day before they expire.
local expiry_shift_us = 0
do
  local time = call('TIME')
  local real_now = time[1] * 1e6 + time[2]
  if now then
    expiry_shift_us = real_now + 86400e6 - now
  else
    now = real_now
  end
end

-- Returns a * b / divisor and its remainder, exactly unless the quotient is past any count.
local function mul_div(a, b, divisor)
  local product = a * b
  if product < EXACT then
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
  return number >= 0 and number < EXACT and number % 1 == 0
end

-- Deletes a value that cannot be read, and ends the script. Counters are written only after all
-- have been read, so the service can safely send the same call again.
local function discard(key)
  call('DEL', key)
  error(redis.error_reply('UNREADABLE a counter held an unreadable value'))
end
