-- Puts the first value of each cookie in COOKIES into the metadata, without its spaces and quotes.

local function trim(text)
  -- One pattern for both ends would take quadratic time on a run of spaces.
  local first = text:find('%S')
  return first and text:match('.*%S', first) or ''
end

function envoy_on_request(request)
  local headers, seen = request:headers(), {}
  for line = 0, headers:getNumValues('cookie') - 1 do
    for pair in headers:getAtIndex('cookie', line):gmatch('[^;]+') do
      local name, value = pair:match('^([^=]*)=(.*)')
      name = name and trim(name)
      if COOKIES[name] and not seen[name] then
        seen[name], value = true, trim(value)
        request:streamInfo():dynamicMetadata():set('penstock.cookies', name, value:match('^"(.*)"$') or value)
      end
    end
  end
end
