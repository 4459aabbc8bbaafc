-- Requests at once. This has the functions and the arithmetic of a sliding log, but is one string:
-- the time at which each place was taken, in order. A list would make freeing one in the middle slow.
if uses_places == 1 then
  local TIME_BYTES = 8

  local function count(places)
    return #places.times / TIME_BYTES
  end

  local function time_of(places, index)
    local time = unpack_from('<d', places.times, (index - 1) * TIME_BYTES + 1)
    if not is_count(time) then
      discard(places.key)
    end
    return time
  end

  -- How many places were taken before this time.
  local function count_before(places, time)
    local low, high = 0, count(places)
    while low < high do
      local middle = math.ceil((low + high) / 2)
      if time_of(places, middle) < time then
        low = middle
      else
        high = middle - 1
      end
    end
    return low
  end

  -- Frees the places that follow the first `kept`, up to the one with the index `last`.
  local function free(places, kept, last)
    local times = places.times
    places.times = string.sub(times, 1, kept * TIME_BYTES) .. string.sub(times, last * TIME_BYTES + 1)
  end

  local function open(key, period, value)
    local places = { algorithm = algorithms[PLACES], key = key, period = period, times = value or '' }
    if count(places) % 1 ~= 0 then
      discard(key)
    end
    if value and (value == '' or time_of(places, 1) + period <= now) then
      free(places, 0, count_before(places, now - period + 1))
    end
    return places
  end

  local function add(places, terms, units)
    local at = math.min(terms.stamp, now)
    if at + terms.period > now then
      local newest = count(places) > 0 and time_of(places, count(places)) or 0
      places.times = places.times .. string.rep(pack('<d', math.max(at, newest)), units)
    end
  end

  -- A refund frees the newest places, and a give-back only those of its own time.
  local function undo(places, terms)
    local before, last = 0, count(places)
    if terms.charged then
      before, last = count_before(places, terms.stamp), count_before(places, terms.stamp + 1)
    end
    free(places, math.max(before, last - terms.cost), last)
  end

  local function summary(places, terms)
    local taken = count(places)
    if taken == 0 then
      return 0, 0, 0
    end
    local blocking = taken > terms.may_stay and time_of(places, taken - terms.may_stay) or 0
    return taken, blocking, time_of(places, taken)
  end

  -- Returns when the last place will be free, and the string to store.
  local function save(places)
    local taken = count(places)
    return taken > 0 and time_of(places, taken) + places.period or 0, places.times
  end

  algorithms[PLACES] = {
    is_log = true, open = open, held = count, add = add, undo = undo, summary = summary, save = save,
  }
end
