-- The files of this folder are joined into one script, in the order that script.rs lists.
--
-- Each algorithm is a table of functions over a ledger, with the same meaning as in src/algorithm:
--   advance(ledger, terms)          brings it up to now
--   held(ledger, terms)             units in use, rounded up
--   add, refund, give_back(ledger, terms, units)
--   empty_at(ledger, terms)         when nothing will be in use; not after now if nothing is
-- A ledger is the three numbers of a Rust Snapshot. Times are in microseconds.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local floor, max, min = math.floor, math.max, math.min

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

local EXACT_BELOW = 2 ^ 53
local LATEST_EXPIRY_US = now + 100 * 365 * 86400e6

-- Returns the double nearest to a * b, and what it misses by (Dekker's product).
local function exact_product(a, b)
  local a_split, b_split = a * 134217729, b * 134217729
  local a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
  local a_low, b_low = a - a_high, b - b_high
  local product = a * b
  return product, a_low * b_low - (product - a_high * b_high - a_low * b_high - a_high * b_low)
end

-- Returns a * b / divisor and its remainder, exactly unless the quotient is past any count.
local function mul_div(a, b, divisor)
  local product = a * b
  local quotient = floor(product / divisor)
  local remainder
  if product + divisor < EXACT_BELOW then
    remainder = product - quotient * divisor
  elseif quotient > EXACT_BELOW / 2 then
    return quotient, 0
  else
    local _, product_error = exact_product(a, b)
    local multiple, multiple_error = exact_product(quotient, divisor)
    remainder = (product - multiple) + (product_error - multiple_error)
  end
  while remainder < 0 do
    quotient, remainder = quotient - 1, remainder + divisor
  end
  while remainder >= divisor do
    quotient, remainder = quotient + 1, remainder - divisor
  end
  return quotient, remainder
end

-- Turning a number into text costs as much as a decision, so expiries are whole seconds and remembered.
local expiry_texts = {}
local function expiry_ms(at_us)
  if at_us > LATEST_EXPIRY_US then
    at_us = LATEST_EXPIRY_US
  end
  local second = floor((at_us + expiry_shift_us) / 1e6) + 1
  local text = expiry_texts[second]
  if not text then
    text = string.format('%d000', second)
    expiry_texts[second] = text
  end
  return text
end
