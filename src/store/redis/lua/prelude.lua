-- The files of this folder are joined into one script, in the order that script.rs lists.
--
-- A ledger is the three numbers of a Rust Snapshot, passed around bare because a table for each would cost more than
-- the arithmetic. Each algorithm but the log is a table of functions with the same meaning as in src/algorithm:
--   advance(terms, ledger)   the ledger as of now, and then the units in use, rounded up
--   undo(terms, ledger)      the ledger after a give-back if `terms.charged` is set, or else a refund
--   empty_at(terms, ledger)  when nothing will be in use; 0 if nothing is
-- A cost is added to the first number. Times are in microseconds.
--
-- Redis makes every function anew on each call, and a small batch would spend most of its time on that. So whatever a
-- call may not need is made by a `load_` function.

local call, pack, unpack_from, byte = redis.call, struct.pack, struct.unpack, string.byte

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
