-- Decides a batch of requests in order, with one read and at most one write for each counter.
--
-- KEYS     the distinct counters
-- ARGV[1]  the time, in tests; otherwise empty
-- ARGV[2]  the distinct terms, and ARGV[3] the charges, as batch.rs packs them
-- Returns the time, for each charge the ledger that judged it, and then the number of each charge that was not
-- spent, with whether it fit.

local GCRA, TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, LOG, SLIDING_COUNTER = 1, 2, 3, 4, 5, 6
local ENFORCED, QUOTA = 0, 1
local LAST_OF_REQUEST = 2
local TERMS_BYTES = 102

local all_terms, algorithms = {}, { false, false, false, false, false, false }
do
  local packed = ARGV[2]
  for start = 1, #packed, TERMS_BYTES do
    local number, action, role, own, always, calendar = byte(packed, start, start + 5)
    local count, capacity, period, cost, ahead, max_delay, extra = unpack_from('<dddddd', packed, start + 6)
    algorithms[number] = algorithms[number]
      or number == FIXED_WINDOW and load_fixed_window()
      or number == LOG and load_sliding_log()
      or number == SLIDING_COUNTER and load_sliding_counter()
      or (number == GCRA or number == TOKEN_BUCKET or number == LEAKY_BUCKET) and load_bucket()
    all_terms[#all_terms + 1] = {
      algorithm = algorithms[number], action = action, role = role, own = own == 1, always = always == 1,
      count = count, capacity = capacity, period = period, cost = cost, ahead = ahead,
      needed = ahead + (cost > 0 and cost or 1), max_delay = max_delay >= 0 and max_delay,
      boundaries = calendar == 1 and { unpack_from('<ddd', packed, extra) },
      charged = action == GIVE_BACK and { unpack_from('<ddd', packed, extra + LEDGER_BYTES) },
    }
  end
end

local reply, replied, unspent, record = { pack('<d', now), false, false }, 1, nil, nil
-- Seven values for each charge of the request in hand, which the second pass names.
local in_hand = { false, false, false, false, false, false, false }
local charges, position = ARGV[3], 1

while position <= #charges do
  -- The first pass is the twin of Admission::of.
  local top, judged, all_fit, refused, quota_has_room = 0, 0, true, false, nil
  repeat
    local counter, counter_high, terms_number, terms_high, ending = byte(charges, position, position + 4)
    position, counter = position + 5, counter + 256 * counter_high
    local terms, value = all_terms[terms_number + 256 * terms_high], stored[counter]
    local algorithm, spends = terms.algorithm, terms.action == SPEND
    local a, b, c, held
    if algorithm.open then
      stored[counter] = value or algorithm.open(terms, keys[counter])
      held = algorithm.held(stored[counter], terms.own and USED or REPORTED)
    elseif value then
      a, b, c, held = algorithm.advance(terms, unpack_from('<ddd', value, terms.own and 1 or #value - LEDGER_BYTES + 1))
    else
      a, b, c, held = algorithm.advance(terms, 0, 0, 0)
    end
    local fits = held + terms.needed <= terms.capacity or not spends
    if fits and terms.max_delay then
      -- The request's turn in a leaky bucket must come within the time that its caller will wait.
      local most, most_parts = mul_div(terms.max_delay, terms.count, terms.period)
      fits = a + terms.ahead < most or (a + terms.ahead == most and b <= most_parts)
    end
    -- The usual case is worked out here, while the ledger is at hand: a cost that fits, on ledgers that are the same.
    local spent_value, spent_empty_at = false, false
    if fits and spends and a and terms.cost > 0 and (not value or #value == LEDGER_BYTES) then
      a = a + terms.cost
      spent_value, spent_empty_at = pack('<ddd', a, b, c), algorithm.empty_at(terms, a, b, c)
    end
    in_hand[top + 1], in_hand[top + 2], in_hand[top + 3], in_hand[top + 4] = counter, terms, fits, value
    in_hand[top + 5], in_hand[top + 6], in_hand[top + 7] = spent_value, spent_empty_at, true
    top, all_fit = top + 7, all_fit and fits
    if ending > 0 then
      if not all_fit then
        refused = refused or terms.role == ENFORCED
        for index = judged + 7, top, 7 do
          in_hand[index] = false
        end
      end
      if terms.role == QUOTA then
        quota_has_room = quota_has_room or all_fit
      end
      judged, all_fit = top, true
    end
  until ending == LAST_OF_REQUEST

  local admitted = not refused and quota_has_room ~= false
  for at = 0, top - 1, 7 do
    local counter, value_before, spent_value, descriptor_fits =
      in_hand[at + 1], in_hand[at + 4], in_hand[at + 5], in_hand[at + 7]
    local spent = admitted and descriptor_fits
    replied = replied + 1
    -- The value has changed since the first pass if the request names this counter twice.
    if spent and spent_value and stored[counter] == value_before then
      local spent_empty_at = in_hand[at + 6]
      stored[counter], empty_at[counter], reply[replied] = spent_value, spent_empty_at, spent_value
    else
      local terms, fits = in_hand[at + 2], in_hand[at + 3]
      record = record or load_record()
      reply[replied] = record(terms, counter, spent)
      if not spent then
        unspent = unspent or {}
        unspent[#unspent + 1] = pack('<HB', replied - 2, fits and 1 or 0)
      end
    end
  end
end

-- Turning a number into text costs as much as a decision, so expiries are whole seconds and remembered.
local expiries, latest = {}, now + 100 * 365 * 86400e6
for counter = 1, #keys do
  local at, value = empty_at[counter], stored[counter]
  local is_log = at == CHANGED_LOG
  if is_log then
    at = algorithms[LOG].save(value)
  end
  if at == 0 then
    call('DEL', keys[counter])
  elseif at then
    local second = ((at < latest and at or latest) + expiry_shift_us) / 1e6 + 1
    second = second - second % 1
    local expiry_ms = expiries[second] or string.format('%d000', second)
    expiries[second] = expiry_ms
    if is_log then
      call('PEXPIREAT', keys[counter], expiry_ms)
    else
      call('SET', keys[counter], value, 'PXAT', expiry_ms)
    end
  end
end

reply[replied + 1] = unspent and table.concat(unspent)
return table.concat(reply, '', 1, unspent and replied + 1 or replied)
