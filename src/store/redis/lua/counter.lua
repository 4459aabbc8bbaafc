-- The counters of this call, by their place in KEYS, and the twin of Counter::record.
--
-- A counter is stored as its `used` ledger, followed by `reported` only while the two differ.

local SPEND, GIVE_BACK = 0, 2
local USED, REPORTED = 1, 2
local LEDGER_BYTES = 24

-- MGET passes over a log, which is no string. Its place here is taken by the log once that is opened.
local keys = KEYS
local stored = call('MGET', unpack(keys))
-- For each counter that has changed, when it will hold nothing. A log says so when it is saved.
local empty_at, CHANGED_LOG = { false }, -1

local function load_record()
  local function changes(terms, admitted, which)
    if terms.action == SPEND then
      return admitted or terms.always or (terms.own and which == REPORTED)
    end
    return not (terms.own and terms.action == GIVE_BACK and which == REPORTED)
  end

  local function units_to_add(terms, held)
    local room = terms.capacity + terms.count - held
    return room >= terms.cost and terms.cost or math.max(0, room)
  end

  local function record_in_log(terms, counter, admitted)
    local algorithm, log = terms.algorithm, stored[counter]
    for which = USED, REPORTED do
      if terms.cost > 0 and changes(terms, admitted, which) then
        local units = terms.action == SPEND and units_to_add(terms, algorithm.held(log, which))
        if not units then
          algorithm.undo(terms, log, which)
        elseif units > 0 then
          algorithm.add(log, which, units)
        end
        empty_at[counter] = CHANGED_LOG
      end
    end
    return pack('<ddd', algorithm.summary(terms, log, terms.own and USED or REPORTED))
  end

  local function ledger_after(terms, value, admitted, which)
    local algorithm, a, b, c = terms.algorithm, 0, 0, 0
    if value then
      a, b, c = unpack_from('<ddd', value, which == USED and 1 or #value - LEDGER_BYTES + 1)
    end
    local held
    a, b, c, held = algorithm.advance(terms, a, b, c)
    if terms.cost > 0 and changes(terms, admitted, which) then
      if terms.action == SPEND then
        a = a + units_to_add(terms, held)
      else
        a, b, c = algorithm.undo(terms, a, b, c)
      end
    end
    return pack('<ddd', a, b, c), algorithm.empty_at(terms, a, b, c)
  end

  -- Carries out the terms, and returns the ledger that judges them, packed.
  return function(terms, counter, admitted)
    if terms.algorithm.open then
      return record_in_log(terms, counter, admitted)
    end
    local value = stored[counter]
    if terms.cost == 0 or not (terms.own or changes(terms, admitted, USED)) then
      return (ledger_after(terms, value, false, terms.own and USED or REPORTED))
    end
    local used, used_empty_at = ledger_after(terms, value, admitted, USED)
    local reported, reported_empty_at = ledger_after(terms, value, admitted, REPORTED)
    empty_at[counter] = math.max(used_empty_at, reported_empty_at)
    stored[counter] = empty_at[counter] > 0 and (used == reported and used or used .. reported)
    return terms.own and used or reported
  end
end
