-- GCRA, token bucket and leaky bucket. The ledger is whole units, parts of a unit (of `period`), and their time.
local bucket = {}

local function lower(ledger, terms, whole, parts)
  whole, parts = ledger[1] - whole, ledger[2] - parts
  if parts < 0 then
    whole, parts = whole - 1, parts + terms.period
  end
  if whole < 0 then
    whole, parts = 0, 0
  end
  ledger[1], ledger[2] = whole, parts
end

local function drain(ledger, terms, until_us)
  if until_us > ledger[3] then
    if ledger[1] > 0 or ledger[2] > 0 then
      lower(ledger, terms, mul_div(until_us - ledger[3], terms.count, terms.period))
    end
    ledger[3] = until_us
  end
end

function bucket.advance(ledger, terms)
  drain(ledger, terms, now)
end

function bucket.held(ledger)
  return ledger[2] > 0 and ledger[1] + 1 or ledger[1]
end

function bucket.add(ledger, _, units)
  ledger[1] = ledger[1] + units
end

function bucket.refund(ledger, terms, units)
  lower(ledger, terms, units, 0)
end

function bucket.give_back(ledger, terms, units)
  local left = { unpack(terms.charged) }
  drain(left, terms, ledger[3])
  if left[1] >= units then
    lower(ledger, terms, units, 0)
  else
    lower(ledger, terms, left[1], left[2])
  end
end

function bucket.empty_at(ledger, terms)
  local parts = ledger[1] * terms.period + ledger[2]
  if parts == 0 then
    return 0
  end
  return ledger[3] + 1 + (terms.count > 0 and parts / terms.count or terms.period)
end

-- Whether the request's turn in a leaky bucket comes within the time that its caller will wait.
local function turn_comes_in_time(ledger, terms)
  local whole, parts = mul_div(terms.max_delay, terms.count, terms.period)
  local queued = ledger[1] + terms.ahead
  return queued < whole or (queued == whole and ledger[2] <= parts)
end
