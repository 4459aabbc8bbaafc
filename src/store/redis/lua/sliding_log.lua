-- Sliding window log: one Redis list, read only where needed, so that a long log costs no more than
-- a short one.
--
-- An entry is two running totals and a time. Both totals change alike, and `asked` says which
-- one is read. In a log's table, entries stand under their indices in the list, and:
--   first  is the entry that is no longer held, and gives the totals to count from
--   last   is the newest entry
--   saved  is the last entry that the list in Redis still has right
if uses_sliding_log == 1 then
  local TIME, ENTRY_BYTES = 3, 24

  local function parse(packed, key)
    if type(packed) ~= 'string' or #packed ~= ENTRY_BYTES then
      discard(key)
    end
    local numbers = { unpack_from('<ddd', packed) }
    for index = 1, TIME do
      if not is_count(numbers[index]) then
        discard(key)
      end
    end
    return numbers
  end

  local function entry(log, index)
    local found = log[index]
    if not found then
      local position = index == log.length - 1 and '-1' or string.format('%d', index)
      found = parse(call('LINDEX', log.key, position), log.key)
      log[index] = found
    end
    return found
  end

  local function adds_nothing(log, index)
    local this, before = entry(log, index), entry(log, index - 1)
    return this[1] == before[1] and this[2] == before[2]
  end

  -- Notes that the entries after `index` must be written again. Saving compares the next one with
  -- it, and by then nothing may be read any more.
  local function saved_only_to(log, index)
    if index < log.saved then
      log.saved = index
      entry(log, index)
    end
  end

  -- The first held entry whose `column` is at least `value`, or one past the last. It is usually
  -- near the start, so the search begins there with small steps.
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

  local function open(key, period)
    local head = redis.pcall('LRANGE', key, '0', '1')
    if head.err then
      if string.find(head.err, '^WRONGTYPE') then
        discard(key)
      end
      error(head)
    end
    local length = head[1] and call('LLEN', key) or 0
    local log = {
      algorithm = algorithms[SLIDING_LOG], key = key, period = period, length = length,
      first = 0, last = math.max(0, length - 1), saved = length - 1,
      [0] = head[1] and parse(head[1], key) or { 0, 0, 0 },
      [1] = head[2] and parse(head[2], key),
    }
    if length > 1 and log[1][TIME] + period <= now then
      log.first = search(log, TIME, now - period + 1) - 1
    end
    return log
  end

  local function total_column(asked)
    return asked and 1 or 2
  end

  local function held(log, asked)
    local column = total_column(asked)
    local units = entry(log, log.last)[column] - log[log.first][column]
    if units < 0 then
      discard(log.key)
    end
    return units
  end

  -- A time before the newest entry counts as that entry's, which keeps the log in order.
  local function add(log, terms, units)
    local at = math.min(terms.stamp, now)
    if units == 0 or at + terms.period <= now then
      return
    end
    local newest = log[log.last]
    if log.last == log.first or newest[TIME] < at then
      newest = { newest[1], newest[2], at }
      log.last = log.last + 1
      log[log.last] = newest
    end
    newest[1], newest[2] = newest[1] + units, newest[2] + units
    saved_only_to(log, log.last - 1)
  end

  -- A refund takes the newest units, and a give-back only those of its own time.
  local function undo(log, terms)
    local from, to = log.first + 1, log.last
    if terms.charged then
      from, to = search(log, TIME, terms.stamp), search(log, TIME, terms.stamp + 1) - 1
    end
    for column = 1, 2 do
      local top = entry(log, to)[column]
      local units = math.min(terms.cost, top - entry(log, from - 1)[column])
      local index = log.last
      -- Totals within the units that go fall to the same floor, and later ones fall by all of them.
      while units > 0 and index > log.first and entry(log, index)[column] > top - units do
        local total = log[index][column]
        log[index][column] = math.max(total - units, top - units)
        index = index - 1
      end
      saved_only_to(log, index)
    end
    while log.last > log.first and adds_nothing(log, log.last) do
      log.last = log.last - 1
    end
    saved_only_to(log, log.last)
  end

  -- What a Rust LogSummary holds.
  local function summary(log, terms)
    local units = held(log, terms.asked)
    if units == 0 then
      return 0, 0, 0
    end
    local column = total_column(terms.asked)
    local total = log[log.last][column]
    local may_stay = terms.may_stay
    local blocking = units > may_stay and log[search(log, column, total - may_stay)][TIME] or 0
    local last_adds_units = entry(log, log.last - 1)[column] < total
    local newest = last_adds_units and log.last or search(log, column, total)
    return units, blocking, log[newest][TIME]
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
    -- Lua can pass only so many arguments at once.
    for from = 1, #unsaved, 1000 do
      call('RPUSH', log.key, unpack(unsaved, from, math.min(from + 999, #unsaved)))
    end
    return log[log.last][TIME] + log.period
  end

  algorithms[SLIDING_LOG] = {
    is_log = true, open = open, held = held, add = add, undo = undo, summary = summary, save = save,
  }
end
