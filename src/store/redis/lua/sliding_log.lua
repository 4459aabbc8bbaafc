-- Sliding window log: one Redis list, read only where needed, so a long log costs no more than a short one.
--
-- An entry is the running total of `used`, that of `reported`, and a time. Entry `first` is no longer held and gives
-- the totals to count from; `last` is the newest. The list in Redis is right up to entry `saved`.
-- A ledger here is a log and one of its two columns of totals.
local function load_sliding_log()
  local function parse(packed)
    local used, reported, at = unpack_from('<ddd', packed)
    return { used, reported, at }
  end

  local function entry(log, index)
    local found = log[index]
    if not found then
      found = parse(call('LINDEX', log.key, index == log.length - 1 and '-1' or string.format('%d', index)))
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
      local probe = math.min(low + step, math.floor((low + high) / 2))
      if entry(log, probe)[column] >= value then
        high = probe
      else
        low, step = probe + 1, 2 * step + 1
      end
    end
    return low
  end

  local function open(terms, key)
    local head = call('LRANGE', key, '0', '1')
    local length = head[1] and call('LLEN', key) or 0
    local log = {
      key = key, period = terms.period, length = length, first = 0, last = head[1] and length - 1 or 0,
      saved = length - 1, [0] = head[1] and parse(head[1]) or { 0, 0, 0 }, head[2] and parse(head[2]),
    }
    if length > 1 and log[1][3] + terms.period <= now then
      log.first = search(log, 3, now - terms.period + 1) - 1
    end
    return log
  end

  local function held(log, column)
    return entry(log, log.last)[column] - log[log.first][column]
  end

  local function add(log, column, units)
    local newest = log[log.last]
    if log.last == log.first or newest[3] < now then
      newest = { newest[1], newest[2], now }
      log.last = log.last + 1
      log[log.last] = newest
    end
    newest[column] = newest[column] + units
    if log.saved >= log.last then
      log.saved = log.last - 1
    end
  end

  -- A refund takes the newest units, and a give-back only those of its own time.
  local function undo(terms, log, column)
    local from, to = log.first + 1, log.last
    if terms.charged then
      from, to = search(log, 3, terms.charged[3]), search(log, 3, terms.charged[3] + 1) - 1
    end
    local top = entry(log, to)[column]
    local units, index = math.min(terms.cost, top - entry(log, from - 1)[column]), log.last
    while units > 0 and entry(log, index)[column] > top - units do
      local total = log[index][column]
      log[index][column] = math.max(total - units, math.min(total, top - units))
      index = index - 1
    end
    while log.last > log.first and adds_nothing(log, log.last) do
      log.last = log.last - 1
    end
    log.saved = math.min(log.saved, index, log.last)
  end

  -- What a Rust LogSummary holds.
  local function summary(terms, log, column)
    local units = held(log, column)
    if units == 0 then
      return 0, 0, 0
    end
    local total, may_stay = log[log.last][column], math.max(0, terms.capacity - terms.needed)
    local blocking = units > may_stay and log[search(log, column, total - may_stay)][3] or 0
    local newest = entry(log, log.last - 1)[column] < total and log.last or search(log, column, total)
    return units, blocking, log[newest][3]
  end

  -- Returns when the log will hold nothing.
  local function save(log)
    if log.last == log.first then
      return 0
    end
    local unsaved = {}
    for index = log.saved + 1, log.last do
      if index == 0 or not adds_nothing(log, index) then
        unsaved[#unsaved + 1] = pack('<ddd', unpack(log[index]))
      end
    end
    if log.first > 0 or log.saved < log.length - 1 then
      call('LTRIM', log.key, string.format('%d', log.first), string.format('%d', log.saved))
    end
    for from = 1, #unsaved, 1000 do
      call('RPUSH', log.key, unpack(unsaved, from, #unsaved > from + 999 and from + 999 or #unsaved))
    end
    return log[log.last][3] + log.period
  end

  return { open = open, held = held, add = add, undo = undo, summary = summary, save = save }
end
