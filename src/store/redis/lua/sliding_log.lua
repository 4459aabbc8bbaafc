-- Sliding window log: one Redis list, read only where needed, so a long log costs no more than a short one.
--
-- An entry is the running total of `used`, that of `reported`, and a time. Entry `first` is no longer held and gives
-- the totals to count from; `last` is the newest. The list in Redis is right up to entry `saved`.
-- A ledger here is a log and one of its two columns of totals.
local sliding_log = {}

local function entry(log, index)
  local found = log[index]
  if not found then
    local used, reported, at = unpack_from('<ddd', call('LINDEX', log.key, string.format('%d', index)))
    found = { used, reported, at }
    log[index] = found
  end
  return found
end

local function adds_nothing(log, index)
  local this, before = entry(log, index), entry(log, index - 1)
  return this[1] == before[1] and this[2] == before[2]
end

-- The first held entry whose `column` is at least `value`, or one past the last. It is usually near the start.
local function search(log, column, value)
  local low, high, step = log.first + 1, log.last + 1, 0
  while low < high do
    local probe = min(low + step, floor((low + high) / 2))
    if entry(log, probe)[column] >= value then
      high = probe
    else
      low, step = probe + 1, 2 * step + 1
    end
  end
  return low
end

function sliding_log.open(key, terms)
  local length = call('LLEN', key)
  local log = { key = key, length = length, first = 0, last = max(0, length - 1), saved = length - 1 }
  if length == 0 then
    log[0] = { 0, 0, 0 }
  end
  log.first = search(log, 3, now - terms.period + 1) - 1
  return { log, 1 }, { log, 2 }
end

function sliding_log.held(ledger)
  local log, column = ledger[1], ledger[2]
  return entry(log, log.last)[column] - entry(log, log.first)[column]
end

function sliding_log.add(ledger, _, units)
  local log, column = ledger[1], ledger[2]
  local newest = entry(log, log.last)
  if log.last == log.first or newest[3] < now then
    newest = { newest[1], newest[2], now }
    log.last = log.last + 1
    log[log.last] = newest
  end
  newest[column] = newest[column] + units
  log.saved = min(log.saved, log.last - 1)
end

-- Removes up to `units` from the entries `from` to `to`, the newest first.
local function remove(log, column, units, from, to)
  local top = entry(log, to)[column]
  units = min(units, top - entry(log, from - 1)[column])
  local index = log.last
  while units > 0 and entry(log, index)[column] > top - units do
    local total = log[index][column]
    log[index][column] = max(total - units, min(total, top - units))
    index = index - 1
  end
  log.saved = min(log.saved, index)
  while log.last > log.first and adds_nothing(log, log.last) do
    log.last = log.last - 1
  end
end

function sliding_log.refund(ledger, _, units)
  local log = ledger[1]
  remove(log, ledger[2], units, log.first + 1, log.last)
end

function sliding_log.give_back(ledger, terms, units)
  local log, at = ledger[1], terms.charged[3]
  remove(log, ledger[2], units, search(log, 3, at), search(log, 3, at + 1) - 1)
end

-- What a Rust LogSummary holds.
function sliding_log.summary(ledger, terms)
  local log, column, held = ledger[1], ledger[2], sliding_log.held(ledger)
  if held == 0 then
    return 0, 0, 0
  end
  local total, may_stay = entry(log, log.last)[column], max(0, terms.capacity - terms.needed)
  local blocking = held > may_stay and entry(log, search(log, column, total - may_stay))[3] or 0
  local newest = entry(log, log.last - 1)[column] < total and log.last or search(log, column, total)
  return held, blocking, entry(log, newest)[3]
end

function sliding_log.save(ledger, terms)
  local log = ledger[1]
  if log.last == log.first then
    return call('DEL', log.key)
  end
  local saved = min(log.saved, log.last)
  local unsaved = {}
  for index = saved + 1, log.last do
    if index == 0 or not adds_nothing(log, index) then
      unsaved[#unsaved + 1] = pack('<ddd', unpack(entry(log, index)))
    end
  end
  local expiry = expiry_ms(entry(log, log.last)[3] + terms.period)
  if log.first > 0 or saved < log.length - 1 then
    call('LTRIM', log.key, log.first, saved)
  end
  for from = 1, #unsaved, 1000 do
    call('RPUSH', log.key, unpack(unsaved, from, min(from + 999, #unsaved)))
  end
  call('PEXPIREAT', log.key, expiry)
end
