-- Decides a batch of requests in order, with one read and at most one write for each counter.
--
-- KEYS     the distinct counters
-- ARGV[1]  the time, in tests; otherwise empty
-- ARGV[2]  the distinct terms, and ARGV[3] the charges, as batch.rs packs them
-- Returns the time, then for each charge a verdict byte and the ledger that judged it.
--
-- A counter is stored as its `used` ledger, followed by `reported` only while the two differ.

local ALGORITHMS = { bucket, bucket, bucket, fixed_window, sliding_log, sliding_counter }
local SPEND, REFUND, GIVE_BACK = 0, 1, 2
local ENFORCED, QUOTA = 0, 1
local LAST_OF_DESCRIPTOR, LAST_OF_REQUEST = 1, 2
local NO_ROOM, UNSPENT, SPENT = '0', '1', '2'

local function three_numbers(packed, position)
  local a, b, c = unpack_from('<ddd', packed, position)
  return { a, b, c }
end

local all_terms = {}
do
  local packed, position = ARGV[2], 1
  while position <= #packed do
    local algorithm, action, role, own, always, count, capacity, period, cost, ahead, max_delay, extras =
      unpack_from('<BBBBBdddddd', packed, position)
    all_terms[#all_terms + 1] = {
      algorithm = ALGORITHMS[algorithm], action = action, role = role, own = own == 1, always = always == 1,
      count = count, capacity = capacity, period = period, cost = cost, ahead = ahead, needed = ahead + max(cost, 1),
      max_delay = max_delay >= 0 and max_delay,
      boundaries = ALGORITHMS[algorithm] == fixed_window and three_numbers(packed, extras),
      charged = action == GIVE_BACK and three_numbers(packed, extras + 24),
    }
    position = extras + 48
  end
end

-- All by the counter's place in KEYS. A log is no string, so MGET passes over it.
local keys = KEYS
local stored = call('MGET', unpack(keys))
local used, reported, changed_by = {}, {}, {}

local function open(counter, terms)
  local algorithm, value = terms.algorithm, stored[counter]
  if algorithm == sliding_log then
    used[counter], reported[counter] = sliding_log.open(keys[counter], terms)
    return used[counter]
  end
  local ledger
  if value then
    local a, b, c, position = unpack_from('<ddd', value)
    ledger = { a, b, c }
    if #value > position then
      reported[counter] = three_numbers(value, position)
      algorithm.advance(reported[counter], terms)
    end
  else
    ledger = { 0, 0, 0 }
  end
  algorithm.advance(ledger, terms)
  used[counter] = ledger
  return ledger
end

local function change(ledger, terms)
  local algorithm, action, units = terms.algorithm, terms.action, terms.cost
  if action == SPEND then
    local room = terms.capacity + terms.count - algorithm.held(ledger, terms)
    if room > 0 then
      algorithm.add(ledger, terms, units < room and units or room)
    end
  elseif action == REFUND then
    algorithm.refund(ledger, terms, units)
  else
    algorithm.give_back(ledger, terms, units)
  end
end

-- The twin of Counter::record.
local function record(counter, terms, admitted)
  local spares_used = terms.action == SPEND and not (admitted or terms.always)
  if spares_used and not terms.own then
    return
  end
  local spares_reported = terms.own and terms.action == GIVE_BACK
  if (spares_used or spares_reported) and not reported[counter] then
    reported[counter] = { unpack(used[counter]) }
  end
  if not spares_used then
    change(used[counter], terms)
  end
  if reported[counter] and not spares_reported then
    change(reported[counter], terms)
  end
  changed_by[counter] = terms
end

local reply, replied = { pack('<d', now) }, 1
-- The charges of the request in hand.
local counter_of, terms_of, fits_of, descriptor_fits_of = {}, {}, {}, {}
local charges, position = ARGV[3], 1

while position <= #charges do
  -- The twin of Ruling::of.
  local size, judged, all_fit, refused, quota_has_room = 0, 0, true, false, nil
  repeat
    local counter, terms_index, ending
    counter, terms_index, ending, position = unpack_from('<HHB', charges, position)
    local terms = all_terms[terms_index]
    local ledger = used[counter] or open(counter, terms)
    ledger = not terms.own and reported[counter] or ledger
    local fits = terms.action ~= SPEND
      or (terms.algorithm.held(ledger, terms) + terms.needed <= terms.capacity
        and (not terms.max_delay or turn_comes_in_time(ledger, terms)))
    size, all_fit = size + 1, all_fit and fits
    counter_of[size], terms_of[size], fits_of[size] = counter, terms, fits
    if ending >= LAST_OF_DESCRIPTOR then
      for index = judged + 1, size do
        descriptor_fits_of[index] = all_fit
      end
      if terms.role == ENFORCED then
        refused = refused or not all_fit
      elseif terms.role == QUOTA then
        quota_has_room = quota_has_room or all_fit
      end
      judged, all_fit = size, true
    end
  until ending == LAST_OF_REQUEST

  local admitted = not refused and quota_has_room ~= false
  for index = 1, size do
    local counter, terms, spent = counter_of[index], terms_of[index], admitted and descriptor_fits_of[index]
    if terms.cost > 0 then
      record(counter, terms, spent)
    end
    local ledger = not terms.own and reported[counter] or used[counter]
    reply[replied + 1] = spent and SPENT or fits_of[index] and UNSPENT or NO_ROOM
    if terms.algorithm == sliding_log then
      reply[replied + 2] = pack('<ddd', sliding_log.summary(ledger, terms))
    else
      reply[replied + 2] = pack('<ddd', ledger[1], ledger[2], ledger[3])
    end
    replied = replied + 2
  end
end

for counter = 1, #keys do
  local terms, ledger, other = changed_by[counter], used[counter], reported[counter]
  if terms and terms.algorithm == sliding_log then
    sliding_log.save(ledger, terms)
  elseif terms then
    local value, empty_at = pack('<ddd', ledger[1], ledger[2], ledger[3]), terms.algorithm.empty_at(ledger, terms)
    local other_value = other and pack('<ddd', other[1], other[2], other[3])
    if other and other_value ~= value then
      value, empty_at = value .. other_value, max(empty_at, terms.algorithm.empty_at(other, terms))
    end
    if empty_at > now then
      call('SET', keys[counter], value, 'PXAT', expiry_ms(empty_at))
    else
      call('DEL', keys[counter])
    end
  end
end

return table.concat(reply)
