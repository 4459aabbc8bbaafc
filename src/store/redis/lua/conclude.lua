-- The second pass over a request, which is needed unless all its charges are usual ones.
--
-- The loader also returns a list that will have an exception for each charge that was not spent.
local function load_conclude(stored, empty_at, reply, algorithms, record, record_claim)
  local SPEND, GIVE_BACK, RECORD, SETTLE, MERGE = 0, 2, 3, 4, 6
  local ENFORCED, QUOTA = 0, 1
  local ENDS_NOTHING = 0
  local FIRST_CHARGE_AT, CHARGE_BYTES = 17, 10
  local charges, all_terms, unpack_from = ARGV[1], ARGV[2], struct.unpack
  local exceptions = {}

  local function read_charge(piece)
    return unpack_from('<HIBBH', charges, FIRST_CHARGE_AT + (piece - 2) * CHARGE_BYTES)
  end

  -- One table serves all terms, since filling it takes far less time than making it.
  local terms = {
    at = 0, further = 0, algorithm = false, action = 0, asked = false, always = false, adds = false,
    count = 0, period = 0, cost = 0, stamp = 0, ceiling = 0, may_stay = 0, claim_lasts = 0, charged = false,
  }

  local function read_terms(at)
    local family, asked, action, always, first, second, _
    family, asked, terms.count, terms.period, terms.cost, terms.stamp, _, _, _, _,
      action, always, terms.ceiling, terms.may_stay, terms.claim_lasts, first, second, terms.further =
      unpack_from('<BBddddddddBBddddd', all_terms, at)
    terms.at, terms.algorithm, terms.action = at, algorithms[family], action
    terms.asked, terms.always, terms.adds = asked == 1, always == 1, action == SPEND or action == RECORD
    terms.charged = (action == GIVE_BACK or action == MERGE) and { first, second, terms.stamp }
    if action == SETTLE then
      terms.estimate, terms.leaves_a_mark = first, second == 1
    end
  end

  -- The twin of Admission::of. Returns false if the request is refused, and else whether each
  -- of its charges is spent.
  local function admit(first, last)
    local spends = {}
    local group_start, group_has_room = first, true
    local enforced_is_full, has_quota, some_quota_has_room = false, false, false
    for piece = first, last do
      local _, _, ending, role = read_charge(piece)
      group_has_room = group_has_room and reply[piece] ~= false
      if ending ~= ENDS_NOTHING then
        if role == ENFORCED then
          enforced_is_full = enforced_is_full or not group_has_room
        elseif role == QUOTA then
          has_quota, some_quota_has_room = true, some_quota_has_room or group_has_room
        end
        for member = group_start, piece do
          spends[member - first + 1] = group_has_room
        end
        group_start, group_has_room = piece + 1, true
      end
    end
    local admitted = not enforced_is_full and (some_quota_has_room or not has_quota)
    return admitted and spends
  end

  -- Carries out the request that has the pieces from `first` to `last`.
  -- `before` has two slots for each usual charge of the request: its counter's value and `empty_at`.
  local function conclude(first, last, all_fit, before)
    local spends = not all_fit and admit(first, last)
    local previous_fits = true
    for piece = first, last do
      -- The first pass left a snapshot for a usual charge, and for any other only whether it fits.
      local fits = reply[piece] ~= false
      local is_usual = fits and reply[piece] ~= true
      local spent = all_fit or (spends and spends[piece - first + 1])
      if not (is_usual and spent) then
        local counter, terms_at, _, _, claim = read_charge(piece)
        if is_usual then
          local slot = 2 * (piece - first) + 1
          stored[counter], empty_at[counter] = before[slot], before[slot + 1]
        end
        if terms_at ~= terms.at then
          read_terms(terms_at)
        end
        if claim > 0 then
          reply[piece], spent = record_claim(record, terms, counter, claim, spent, fits)
        else
          reply[piece] = record(terms, counter, spent, fits, not previous_fits)
        end
        if not spent then
          exceptions[#exceptions + 1] = struct.pack('<HB', piece - 2, fits and 1 or 0)
        end
      end
      previous_fits = fits
    end
  end

  return conclude, exceptions
end
