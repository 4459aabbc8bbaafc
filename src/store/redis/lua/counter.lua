-- The counters and claims of this call, by their index in KEYS, and the twin of Counter::record.

local keys = KEYS
-- Each counter's packed value, or false. MGET passes over a list. A log's table is put
-- here when it is opened.
local stored
do
  -- Lua can pass only so many arguments at once.
  local AT_ONCE = 4000
  stored = call('MGET', unpack(keys, 1, #keys < AT_ONCE and #keys or AT_ONCE))
  for index = AT_ONCE + 1, #keys do
    stored[index] = call('MGET', keys[index])[1]
  end
end
-- For each counter that has changed, when it will hold nothing. A log says that when it is saved.
local empty_at, CHANGED_LOG = { false }, -1
-- For each bucket that has refused, when it will hold nothing. The table is made when it is needed.
local refused_until

-- A value may hold two counters: first what was admitted, and then that with what was reported.
-- This keeps the one that the terms count by.
local function keep_one_of_two(terms, counter)
  local value = stored[counter]
  if #value ~= 2 * COUNTER_BYTES then
    discard(keys[counter])
  end
  local start = terms.asked and 1 or 1 + COUNTER_BYTES
  stored[counter] = string.sub(value, start, start + COUNTER_BYTES - 1)
  return stored[counter]
end

local function load_record()
  local function units_to_add(terms, held)
    return math.max(0, math.min(terms.cost, terms.ceiling - held))
  end

  local function record_in_log(terms, counter, takes_effect)
    local algorithm, log = terms.algorithm, stored[counter]
    local before = algorithm.held(terms, log)
    if takes_effect then
      if terms.adds then
        algorithm.add(terms, log, units_to_add(terms, before))
      else
        algorithm.undo(terms, log)
      end
      empty_at[counter] = CHANGED_LOG
    end
    local held, blocking, newest = algorithm.summary(terms, log)
    return pack('<ddd', held, blocking, newest), held - before
  end

  -- Carries out the terms, given whether they are spent. Returns the counter afterwards, packed,
  -- and how many units went in. For a ban, `is_struck` says that the charge before it did not fit.
  return function(terms, counter, spent, fits, is_struck)
    local algorithm = terms.algorithm
    local takes_effect = terms.cost > 0 and (spent or terms.always or terms.action ~= SPEND)
    if algorithm.is_log then
      return record_in_log(terms, counter, takes_effect)
    end
    local a, b, c, held
    if stored[counter] then
      a, b, c, held = algorithm.advance(terms, unpack_from('<ddd', stored[counter]))
    else
      a, b, c, held = algorithm.advance(terms, 0, 0, 0)
    end
    local new_a, new_b, new_c
    if algorithm.is_ban then
      new_a, new_b, new_c = algorithm.change(terms, is_struck, a, b, c)
    elseif terms.action == REALIGN then
      new_a, new_b, new_c = a, 0, (select(3, algorithm.advance(terms, 0, 0, 0)))
    elseif takes_effect and terms.adds then
      new_a, new_b, new_c = algorithm.add(terms, a, b, c, units_to_add(terms, held))
    elseif takes_effect then
      new_a, new_b, new_c = algorithm.undo(terms, a, b, c)
    end
    if not new_a then
      if not fits and held > 0 and algorithm.drains then
        refused_until = refused_until or {}
        refused_until[counter] = algorithm.empty_at(terms, a, b, c)
      end
      return pack('<ddd', a, b, c), 0
    end
    local value = pack('<ddd', new_a, new_b, new_c)
    empty_at[counter] = algorithm.empty_at(terms, new_a, new_b, new_c)
    stored[counter] = empty_at[counter] > 0 and value
    return value, (new_a - a) + (new_b - b)
  end
end
