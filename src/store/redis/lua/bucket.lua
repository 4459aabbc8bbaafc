-- GCRA, token bucket and leaky bucket. The ledger is whole units, parts of a unit (of `period`), and their time.
local function load_bucket()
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

  local function undo(terms, whole, parts, at)
    local charged = terms.charged
    if charged then
      local drained, drained_parts = mul_div(math.max(0, at - charged[3]), terms.count, terms.period)
      local left, left_parts = lower(terms, charged[1], charged[2], at, drained, drained_parts)
      if left < terms.cost then
        return lower(terms, whole, parts, at, left, left_parts)
      end
    end
    return lower(terms, whole, parts, at, terms.cost, 0)
  end

  local function empty_at(terms, whole, parts, at)
    parts = whole * terms.period + parts
    if parts == 0 then
      return 0
    end
    return at + 1 + (terms.count > 0 and parts / terms.count or terms.period)
  end

  return { advance = advance, undo = undo, empty_at = empty_at }
end
