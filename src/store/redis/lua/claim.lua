-- Makes and settles claims. It is the twin of src/algorithm/claim.rs.
--
-- An open claim is five numbers: when it expires, the units that it added, and its counter as it
-- left it. One that is settled has only the first.
local record_claim
if uses_claims == 1 then
  local SPEND, SETTLE = 0, 4
  local OPEN_BYTES, SETTLED_BYTES = 40, 8

  -- Returns the claim's value, unless it has expired or cannot be read.
  local function find(claim)
    local value = stored[claim]
    local is_readable = value and (#value == OPEN_BYTES or #value == SETTLED_BYTES)
    return is_readable and now < unpack_from('<d', value) and value
  end

  local function make(record, terms, counter, claim)
    local value, units = record(terms, counter, true, true)
    local a, b, c = unpack_from('<ddd', value)
    if not terms.algorithm.is_log and terms.stamp < c then
      c = terms.stamp
    end
    local expires = now + terms.claim_lasts
    stored[claim], empty_at[claim] = pack('<ddddd', expires, units, a, b, c), expires
    return value
  end

  -- Has `record` add so many units, or with `charged`, give them back.
  local function adjust(record, terms, counter, units, charged)
    local cost, stamp, adds = terms.cost, terms.stamp, terms.adds
    terms.cost, terms.stamp, terms.adds, terms.charged = units, charged and charged[3] or stamp, not charged, charged
    local value = record(terms, counter, true, true)
    terms.cost, terms.stamp, terms.adds = cost, stamp, adds
    return value
  end

  local function settle(record, terms, counter, claim, known)
    local is_open = known and #known == OPEN_BYTES
    local units, charged = 0, nil
    if is_open then
      local _, added, a, b, c = unpack_from('<ddddd', known)
      if not (is_count(added) and is_count(a) and is_count(b) and is_count(c)) then
        discard(keys[claim])
      elseif terms.cost < added then
        units, charged = added - terms.cost, { a, b, c }
      elseif terms.cost > terms.estimate then
        units = terms.cost - terms.estimate
      end
    end
    if terms.leaves_a_mark then
      local expires = now + terms.claim_lasts
      stored[claim], empty_at[claim] = pack('<d', expires), expires
    elseif is_open then
      stored[claim], empty_at[claim] = false, 0
    end
    return adjust(record, terms, counter, units, charged), is_open
  end

  -- Returns the counter afterwards, packed, and whether the charge counts as spent.
  record_claim = function(record, terms, counter, claim, spent, fits)
    local known = find(claim)
    if terms.action == SETTLE then
      return settle(record, terms, counter, claim, known)
    elseif not spent and terms.action == SPEND then
      return record(terms, counter, false, fits), false
    elseif known then
      return adjust(record, terms, counter, 0), true
    end
    return make(record, terms, counter, claim), true
  end
end
