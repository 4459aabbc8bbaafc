-- Copies each cost in TRAILERS into the metadata, since the rate-limit filter cannot read trailers.

function envoy_on_response(response)
  -- This waits for the end of the body, and holds none of it back.
  for _ in response:bodyChunks() do
  end
  local trailers = response:trailers()
  for _, name in ipairs(trailers and TRAILERS or {}) do
    local cost = tonumber(trailers:get(name) or '')
    if cost then
      response:streamInfo():dynamicMetadata():set('penstock.trailers', name, cost)
    end
  end
end
