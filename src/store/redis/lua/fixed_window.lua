-- Fixed window. The ledger is the count, nothing, and the window's end.
local fixed_window = { add = bucket.add }

local function window_end(terms)
  -- The service passes the calendar's boundaries around what it believes the time to be.
  for _, boundary in ipairs(terms.boundaries) do
    if boundary > now then
      return boundary
    end
  end
  return now - math.fmod(now, terms.period) + terms.period
end

function fixed_window.advance(ledger, terms)
  if now >= ledger[3] then
    terms.window_end = terms.window_end or window_end(terms)
    ledger[1], ledger[3] = 0, terms.window_end
  end
end

function fixed_window.held(ledger)
  return ledger[1]
end

function fixed_window.refund(ledger, _, units)
  ledger[1] = max(0, ledger[1] - units)
end

function fixed_window.give_back(ledger, terms, units)
  if terms.charged[3] == ledger[3] then
    fixed_window.refund(ledger, terms, units)
  end
end

function fixed_window.empty_at(ledger)
  return ledger[1] > 0 and ledger[3] or 0
end
