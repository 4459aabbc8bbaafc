-- A ban. The counter is the bans times 2^32 plus the strikes; when the strikes lapse; and when the
-- latest ban ends. Its terms' further numbers are `forget_after`, and then the lengths.
local function load_ban()
  local ONE_BAN = 2 ^ 32

  local function advance(terms, counts, strikes_end, banned_until)
    local strikes = counts % ONE_BAN
    local bans = counts - strikes
    if now >= strikes_end then
      strikes, strikes_end = 0, 0
    end
    if bans == 0 or now >= banned_until + terms.further[1] then
      bans, banned_until = 0, 0
    end
    return bans + strikes, strikes_end, banned_until, now < banned_until and 1 or 0
  end

  local function strike(terms, counts, strikes_end, banned_until)
    local strikes = counts % ONE_BAN
    if strikes + 1 < terms.count then
      return counts + 1, strikes == 0 and now + terms.period or strikes_end, banned_until
    end
    local bans = math.min((counts - strikes) / ONE_BAN + 1, #terms.further - 1)
    return bans * ONE_BAN, 0, now + terms.further[bans + 1]
  end

  -- Returns the counter after the terms, or nothing if they leave it as it is.
  local function change(terms, is_struck, counts, strikes_end, banned_until)
    if terms.action == MERGE then
      local other_counts, other_end, other_until = advance(terms, unpack(terms.charged))
      local has_more_strikes = other_counts % ONE_BAN > counts % ONE_BAN
      if other_until > banned_until or (other_until == banned_until and has_more_strikes) then
        return other_counts, other_end, other_until
      end
    elseif terms.action == STRIKE and is_struck and now >= banned_until then
      return strike(terms, counts, strikes_end, banned_until)
    end
  end

  local function empty_at(terms, counts, strikes_end, banned_until)
    return math.max(strikes_end, counts >= ONE_BAN and banned_until + terms.further[1] or 0)
  end

  return { is_ban = true, advance = advance, change = change, empty_at = empty_at }
end
