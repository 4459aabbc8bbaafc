-- Sliding window counter. The ledger is this window's count, the last one's, and this window's start.
local sliding_counter = { add = bucket.add, refund = fixed_window.refund }

function sliding_counter.advance(ledger, terms)
  if now >= ledger[3] + terms.period then
    terms.window_start = terms.window_start or now - math.fmod(now, terms.period)
    local previous = terms.window_start == ledger[3] + terms.period and ledger[1] or 0
    ledger[1], ledger[2], ledger[3] = 0, previous, terms.window_start
  end
end

function sliding_counter.held(ledger, terms)
  if ledger[2] == 0 then
    return ledger[1]
  end
  return ledger[1] + ledger[2] - mul_div(ledger[2], max(0, now - ledger[3]), terms.period)
end

function sliding_counter.give_back(ledger, terms, units)
  if terms.charged[3] == ledger[3] then
    ledger[1] = max(0, ledger[1] - units)
  elseif terms.charged[3] + terms.period == ledger[3] then
    ledger[2] = max(0, ledger[2] - units)
  end
end

function sliding_counter.empty_at(ledger, terms)
  if ledger[1] > 0 then
    return ledger[3] + 2 * terms.period
  end
  return ledger[2] > 0 and ledger[3] + terms.period or 0
end
