domain: shop
descriptors:
  - key: remote_address
    cidr: [0.0.0.0/0, "::/0"]
    rate_limit: {name: per-address, unit: second, requests_per_unit: 100}
  - key: api_key
    rate_limit: {name: per-key, unit: minute, requests_per_unit: 20, burst: 5}
  - key: chat_tokens
    rate_limit: {name: chat-tokens, unit: hour, requests_per_unit: 1000, cost: reported}
