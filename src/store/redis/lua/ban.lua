-- A ban. The counter is the bans times 2^32 plus the strikes; when the strikes lapse; and when the
-- latest ban ends. Its further numbers are `forget_after`, how many lengths there are, and the lengths.
if uses_ban == 1 then
  local ONE_BAN = 2 ^ 32

  local function further_number(further, index)
    return (unpack_from('<d', all_terms, further + 8 * index))
  end

  local function advance(counts, strikes_end, banned_until, _, _, further)
    local strikes = counts % ONE_BAN
    local bans = counts - strikes
    if now >= strikes_end then
      strikes, strikes_end = 0, 0
    end
    if bans == 0 or now >= banned_until + further_number(further, 0) then
      bans, banned_until = 0, 0
    end
    return bans + strikes, strikes_end, banned_until, now < banned_until and 1 or 0
  end

  local function empty_at(counts, strikes_end, banned_until, _, _, further)
    return math.max(strikes_end, counts >= ONE_BAN and banned_until + further_number(further, 0) or 0)
  end

  -- This and `merge` return the new counter, or nothing if it stays as it is.
  local function strike(counts, strikes_end, banned_until, terms)
    if now < banned_until then
      return
    end
    local strikes = counts % ONE_BAN
    if strikes + 1 < terms.count then
      return counts + 1, strikes == 0 and now + terms.period or strikes_end, banned_until
    end
    local bans = math.min((counts - strikes) / ONE_BAN + 1, further_number(terms.further, 1))
    return bans * ONE_BAN, 0, now + further_number(terms.further, 1 + bans)
  end

  local function merge(counts, _, banned_until, terms)
    local other = terms.charged
    local other_counts, other_end, other_until = advance(other[1], other[2], other[3], nil, nil, terms.further)
    local has_more_strikes = other_counts % ONE_BAN > counts % ONE_BAN
    if other_until > banned_until or (other_until == banned_until and has_more_strikes) then
      return other_counts, other_end, other_until
    end
  end

  algorithms[BAN] = { advance = advance, empty_at = empty_at, strike = strike, merge = merge }
end
