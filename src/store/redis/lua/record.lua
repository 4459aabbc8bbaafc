-- Carries out a charge that has no claim. It is the twin of Counter::record.
--
-- The loader also returns a table that will say, for each bucket that has refused, when it will hold nothing.
local function load_record(stored, empty_at)
  local pack, unpack_from = struct.pack, struct.unpack
  local SPEND, STRIKE, MERGE, REALIGN = 0, 5, 6, 7
  local refused_until = {}

  local function units_to_add(terms, held)
    return math.max(0, math.min(terms.cost, terms.ceiling - held))
  end

  local function record_in_log(terms, counter, takes_effect)
    local algorithm, log = terms.algorithm, stored[counter]
    local before = algorithm.held(log, terms.asked)
    if takes_effect then
      if terms.adds then
        algorithm.add(log, terms, units_to_add(terms, before))
      else
        algorithm.undo(log, terms)
      end
      empty_at[counter] = true
    end
    local held, blocking, newest = algorithm.summary(log, terms)
    return pack('<ddd', held, blocking, newest), held - before
  end

  -- Carries out the terms, given whether they are spent. Returns the counter afterwards, packed,
  -- and how many units went in. For a ban, `is_struck` says that the charge before it did not fit.
  local function record(terms, counter, spent, fits, is_struck)
    local algorithm, action = terms.algorithm, terms.action
    local takes_effect = terms.cost > 0 and (spent or terms.always or action ~= SPEND)
    if algorithm.is_log then
      return record_in_log(terms, counter, takes_effect)
    end

    local count, period, further = terms.count, terms.period, terms.further
    local a, b, c = 0, 0, 0
    if stored[counter] then
      a, b, c = unpack_from('<ddd', stored[counter])
    end
    local held
    a, b, c, held = algorithm.advance(a, b, c, count, period, further)

    -- A ban's charge has no cost, so it never takes effect, and a ban needs no `add` or `undo`.
    local new_a, new_b, new_c
    if action == STRIKE and is_struck then
      new_a, new_b, new_c = algorithm.strike(a, b, c, terms)
    elseif action == MERGE then
      new_a, new_b, new_c = algorithm.merge(a, b, c, terms)
    elseif action == REALIGN then
      new_a, new_b, new_c = a, 0, (select(3, algorithm.advance(0, 0, 0, count, period, further)))
    elseif takes_effect and terms.adds then
      new_a, new_b, new_c = algorithm.add(a, b, c, terms, units_to_add(terms, held))
    elseif takes_effect then
      new_a, new_b, new_c = algorithm.undo(a, b, c, terms)
    end
    if not new_a then
      if not fits and held > 0 and algorithm.drains then
        refused_until[counter] = algorithm.empty_at(a, b, c, count, period, further)
      end
      return pack('<ddd', a, b, c), 0
    end
    local value = pack('<ddd', new_a, new_b, new_c)
    empty_at[counter] = algorithm.empty_at(new_a, new_b, new_c, count, period, further)
    stored[counter] = empty_at[counter] > 0 and value
    return value, (new_a - a) + (new_b - b)
  end

  return record, refused_until
end
