-- GCRA, token bucket and leaky bucket. The counter is a level and its time. The level is whole
-- units and parts of one, of which there are `period` to a unit.
local function load_bucket()
  -- Lowers the level, stopping at zero. It returns what `advance` does.
  local function lower(terms, whole, parts, at, by_whole, by_parts)
    whole, parts = whole - by_whole, parts - by_parts
    if parts < 0 then
      whole, parts = whole - 1, parts + terms.period
    end
    if whole < 0 then
      return 0, 0, at, 0
    end
    return whole, parts, at, parts > 0 and whole + 1 or whole
  end

  local function advance(terms, whole, parts, at)
    if now <= at then
      return whole, parts, at, parts > 0 and whole + 1 or whole
    elseif whole == 0 and parts == 0 then
      return 0, 0, now, 0
    end
    return lower(terms, whole, parts, now, mul_div(now - at, terms.count, terms.period))
  end

  local function add(terms, whole, parts, at, units)
    local has_drained = terms.stamp < at
    return has_drained and whole or whole + units, parts, at
  end

  local function undo(terms, whole, parts, at)
    local charged = terms.charged
    if charged then
      -- No more comes back than is left of the level that the charge made.
      local drained, drained_parts = mul_div(math.max(0, at - charged[3]), terms.count, terms.period)
      local left, left_parts = lower(terms, charged[1], charged[2], at, drained, drained_parts)
      if left < terms.cost then
        return lower(terms, whole, parts, at, left, left_parts)
      end
    end
    return lower(terms, whole, parts, at, terms.cost, 0)
  end

  local function empty_at(terms, whole, parts, at)
    local all_parts = whole * terms.period + parts
    if all_parts == 0 then
      return 0
    end
    local drains_in = terms.count > 0 and all_parts / terms.count or terms.period
    return at + 1 + drains_in
  end

  return { drains = true, advance = advance, add = add, undo = undo, empty_at = empty_at }
end
