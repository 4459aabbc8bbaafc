-- GCRA, token bucket and leaky bucket. The counter is a level and its time. The level is whole
-- units and parts of one, of which there are `period` to a unit.
if uses_bucket == 1 then
  -- Lowers the level, stopping at zero. It returns what `advance` does.
  local function lower(whole, parts, at, period, by_whole, by_parts)
    whole, parts = whole - by_whole, parts - by_parts
    if parts < 0 then
      whole, parts = whole - 1, parts + period
    end
    if whole < 0 then
      return 0, 0, at, 0
    end
    return whole, parts, at, parts > 0 and whole + 1 or whole
  end

  local function advance(whole, parts, at, count, period)
    if now <= at then
      return whole, parts, at, parts > 0 and whole + 1 or whole
    elseif whole == 0 and parts == 0 then
      return 0, 0, now, 0
    end
    return lower(whole, parts, now, period, mul_div(now - at, count, period))
  end

  local function empty_at(whole, parts, at, count, period)
    local all_parts = whole * period + parts
    if all_parts == 0 then
      return 0
    end
    local drains_in = count > 0 and all_parts / count or period
    return at + 1 + drains_in
  end

  local function add(whole, parts, at, terms, units)
    local has_drained = terms.stamp < at
    return has_drained and whole or whole + units, parts, at
  end

  local function undo(whole, parts, at, terms)
    local charged, period = terms.charged, terms.period
    if charged then
      -- No more comes back than is left of the level that the charge made.
      local drained, drained_parts = mul_div(math.max(0, at - charged[3]), terms.count, period)
      local left, left_parts = lower(charged[1], charged[2], at, period, drained, drained_parts)
      if left < terms.cost then
        return lower(whole, parts, at, period, left, left_parts)
      end
    end
    return lower(whole, parts, at, period, terms.cost, 0)
  end

  algorithms[BUCKET] = { drains = true, advance = advance, empty_at = empty_at, add = add, undo = undo }
end
