# In force until `policy.files` or `policy.existingConfigMap` is set.
domain: shop
descriptors:
  - key: remote_address
    rate_limit: {name: per-address, unit: second, requests_per_unit: 100}
  - key: api_key
    rate_limit: {name: per-key, unit: minute, requests_per_unit: 20, burst: 5}
