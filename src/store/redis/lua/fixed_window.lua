-- Fixed window. The counter is the count, nothing, and the window's end.
if uses_fixed_window == 1 then
  local function advance(count, _, ends, _, period, further)
    if now < ends then
      return count, 0, ends, count
    end
    -- These are the calendar's boundaries around what the service believes the time to be, or zeros.
    local start, first_end, second_end = unpack_from('<ddd', all_terms, further)
    local boundary = start > now and start or first_end > now and first_end or second_end
    if boundary > now then
      return 0, 0, boundary, 0
    end
    return 0, 0, now - now % period + period, 0
  end

  local function empty_at(count, _, ends)
    return count > 0 and ends or 0
  end

  local function add(count, _, ends, terms, units)
    local is_this_window = terms.stamp >= ends
    return is_this_window and count + units or count, 0, ends
  end

  local function undo(count, _, ends, terms)
    -- A new billing day may have moved the end of the window that was charged.
    local still_held = not terms.charged or terms.charged[3] == ends or now < terms.charged[3]
    return still_held and math.max(0, count - terms.cost) or count, 0, ends
  end

  algorithms[FIXED_WINDOW] = { advance = advance, empty_at = empty_at, add = add, undo = undo }
end
