-- Sliding window counter. The counter is this window's count, the last one's, and this window's start.
local function load_sliding_counter()
  local function advance(terms, current, previous, starts)
    local period = terms.period
    if now >= starts + period then
      previous = now < starts + 2 * period and current or 0
      current, starts = 0, now - now % period
    end
    local elapsed = now > starts and now - starts or 0
    local carried = previous > 0 and mul_div(previous, period - elapsed - 1, period) or 0
    return current, previous, starts, current + carried
  end

  -- Changes the count of the window that began at `stamp`, unless that has faded.
  local function change(terms, current, previous, starts, stamp, by)
    if stamp >= starts then
      current = math.max(0, current + by)
    elseif stamp + terms.period == starts then
      previous = math.max(0, previous + by)
    end
    return current, previous, starts
  end

  local function add(terms, current, previous, starts, units)
    return change(terms, current, previous, starts, terms.stamp, units)
  end

  local function undo(terms, current, previous, starts)
    return change(terms, current, previous, starts, terms.stamp, -terms.cost)
  end

  -- A count is carried into the next window until less than one unit of it is left.
  local function empty_at(terms, current, previous, starts)
    local period = terms.period
    if current > 0 then
      return starts + 2 * period - math.ceil(period / current)
    end
    local fades_at = previous > 0 and starts + period - math.ceil(period / previous) or 0
    return fades_at > now and fades_at > starts and fades_at or 0
  end

  return { advance = advance, add = add, undo = undo, empty_at = empty_at }
end
