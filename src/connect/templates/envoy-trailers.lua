-- Copies each cost in TRAILERS into the metadata, since the rate-limit filter cannot read trailers.

local function copy_costs(response, fields)
  for _, name in ipairs(TRAILERS) do
    local cost = tonumber(fields:get(name) or '')
    if cost then
      response:streamInfo():dynamicMetadata():set('penstock.trailers', name, cost)
    end
  end
end

function envoy_on_response(response)
  -- A response that is not streamed may name its cost in a header instead.
  copy_costs(response, response:headers())
  -- This waits for the end of the body, and holds none of it back.
  for _ in response:bodyChunks() do
  end
  local trailers = response:trailers()
  if trailers then
    copy_costs(response, trailers)
  end
end
