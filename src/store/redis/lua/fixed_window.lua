-- Fixed window. The counter is the count, nothing, and the window's end.
local function load_fixed_window()
  local function advance(terms, count, _, ends)
    if now < ends then
      return count, 0, ends, count
    end
    -- The service passes the calendar's boundaries around what it believes the time to be.
    for before_end = 24, 8, -8 do
      local boundary = unpack_from('<d', ARGV[4], 1 + terms.amounts * AMOUNTS_BYTES - before_end)
      if boundary > now then
        return 0, 0, boundary, 0
      elseif boundary == 0 then
        break
      end
    end
    return 0, 0, now - now % terms.period + terms.period, 0
  end

  local function add(terms, count, _, ends, units)
    local is_this_window = terms.stamp >= ends
    return is_this_window and count + units or count, 0, ends
  end

  local function undo(terms, count, _, ends)
    local still_held = not terms.charged or terms.charged[3] == ends
    return still_held and math.max(0, count - terms.cost) or count, 0, ends
  end

  local function empty_at(_, count, _, ends)
    return count > 0 and ends or 0
  end

  return { advance = advance, add = add, undo = undo, empty_at = empty_at }
end
