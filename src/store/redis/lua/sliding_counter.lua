-- Sliding window counter. The ledger is this window's count, the last one's, and this window's start.
local function load_sliding_counter()
  local function advance(terms, current, previous, starts)
    local period = terms.period
    if now >= starts + period then
      current, previous, starts = 0, now < starts + 2 * period and current or 0, now - now % period
    end
    local faded = previous > 0 and now > starts and mul_div(previous, now - starts, period) or 0
    return current, previous, starts, current + previous - faded
  end

  local function undo(terms, current, previous, starts)
    if not terms.charged or terms.charged[3] == starts then
      current = math.max(0, current - terms.cost)
    elseif terms.charged[3] + terms.period == starts then
      previous = math.max(0, previous - terms.cost)
    end
    return current, previous, starts
  end

  local function empty_at(terms, current, previous, starts)
    if current > 0 then
      return starts + 2 * terms.period
    end
    return previous > 0 and starts + terms.period or 0
  end

  return { advance = advance, undo = undo, empty_at = empty_at }
end
