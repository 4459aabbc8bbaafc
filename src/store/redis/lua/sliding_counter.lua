-- Sliding window counter. The counter is this window's count, the last one's, and this window's start.
if uses_sliding_counter == 1 then
  local function advance(current, previous, starts, _, period)
    if now >= starts + period then
      previous = now < starts + 2 * period and current or 0
      current, starts = 0, now - now % period
    end
    local elapsed = now > starts and now - starts or 0
    local carried = previous > 0 and mul_div(previous, period - elapsed - 1, period) or 0
    return current, previous, starts, current + carried
  end

  -- A count is carried into the next window until less than one unit of it is left.
  local function empty_at(current, previous, starts, _, period)
    if current > 0 then
      return starts + 2 * period - math.ceil(period / current)
    end
    local fades_at = previous > 0 and starts + period - math.ceil(period / previous) or 0
    return fades_at > now and fades_at > starts and fades_at or 0
  end

  -- Changes the count of the window that began at the stamp, unless that has faded.
  local function add(current, previous, starts, terms, units)
    if terms.stamp >= starts then
      current = math.max(0, current + units)
    elseif terms.stamp + terms.period == starts then
      previous = math.max(0, previous + units)
    end
    return current, previous, starts
  end

  local function undo(current, previous, starts, terms)
    return add(current, previous, starts, terms, -terms.cost)
  end

  algorithms[SLIDING_COUNTER] = { advance = advance, empty_at = empty_at, add = add, undo = undo }
end
