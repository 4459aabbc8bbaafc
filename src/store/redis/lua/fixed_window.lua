-- Fixed window. The counter is the count, nothing, and the window's end.
local function load_fixed_window()
  local function advance(terms, count, _, ends)
    if now < ends then
      return count, 0, ends, count
    end
    local calendar = unpack_from('<H', ARGV[3], charge_at + 7)
    if calendar > 0 then
      -- The service passes the calendar's boundaries around what it believes the time to be.
      local start, first_end, second_end = unpack_from('<ddd', ARGV[5], 1 + (calendar - 1) * 24)
      local boundary = start > now and start or first_end > now and first_end or second_end
      if boundary > now then
        return 0, 0, boundary, 0
      end
    end
    return 0, 0, now - now % terms.period + terms.period, 0
  end

  local function add(terms, count, _, ends, units)
    local is_this_window = terms.stamp >= ends
    return is_this_window and count + units or count, 0, ends
  end

  local function undo(terms, count, _, ends)
    -- A new billing day may have moved the end of the window that was charged.
    local still_held = not terms.charged or terms.charged[3] == ends or now < terms.charged[3]
    return still_held and math.max(0, count - terms.cost) or count, 0, ends
  end

  local function empty_at(_, count, _, ends)
    return count > 0 and ends or 0
  end

  return { advance = advance, add = add, undo = undo, empty_at = empty_at }
end
