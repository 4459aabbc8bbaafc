-- Asks Penstock about a request. It leaves the status in txn.penstock_status, and each header of the
-- answer in a variable such as txn.penstock.retry_after.

local NO_ANSWER, MARGIN_SECONDS = 503, 1

local function describe(txn, path, header_names, milliseconds)
  local lines = { 'GET ' .. path .. ' HTTP/1.1', 'Host: penstock', 'X-Penstock-Timeout-Ms: ' .. milliseconds }
  local headers = txn.http:req_get_headers()
  local function copy(name)
    local values = headers[name]
    -- HAProxy numbers a header's values from 0.
    for index = 0, values and #values or -1 do
      lines[#lines + 1] = name .. ': ' .. values[index]
    end
  end
  for name in header_names:gmatch('%S+') do
    copy(name)
  end
  -- Penstock trusts only the end of this list, which is the line that follows.
  copy('x-forwarded-for')
  lines[#lines + 1] = 'X-Forwarded-For: ' .. txn.sf:src()
  lines[#lines + 1] = 'X-Forwarded-Host: ' .. txn.sf:req_fhdr('host', 1)
  lines[#lines + 1] = 'X-Forwarded-Method: ' .. txn.sf:method()
  lines[#lines + 1] = 'X-Forwarded-Uri: ' .. txn.sf:pathq()
  return table.concat(lines, '\r\n') .. '\r\n\r\n'
end

local function read_answer(txn, socket)
  local status = (socket:receive('*l') or ''):match('^HTTP/1%.%d (%d+)')
  while status do
    local name, value = (socket:receive('*l') or ''):match('^([%w_-]+): *(.*)')
    if not name then
      break
    end
    -- The last argument sets only those variables that the configuration uses.
    txn:set_var('txn.penstock.' .. name:lower():gsub('-', '_'), value, true)
  end
  return tonumber(status)
end

local function ask(txn, address, path, header_names, milliseconds)
  local call = describe(txn, path, header_names, milliseconds)
  local socket = core.tcp()
  socket:settimeout(milliseconds / 1000 + MARGIN_SECONDS)
  local status = socket:connect(address) and socket:send(call) and read_answer(txn, socket)
  socket:close()
  txn:set_var('txn.penstock_status', status or NO_ANSWER)
end

core.register_action('penstock', { 'http-req' }, ask, 4)
