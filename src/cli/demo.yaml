domain: demo
# Where a proxy finds each value in a request.
keys:
  user: {from: "header:x-user", secret: false}
  api_key: {from: "header:x-api-key"}
  login: {from: "header:x-login"}
descriptors:
  # Each user may send 3 requests at once, and then one every 6 seconds.
  - key: user
    rate_limit: {name: per-user, unit: minute, requests_per_unit: 10, burst: 3}

  # A short limit against spikes and a monthly quota, decided together.
  - key: api_key
    rate_limits:
      - {name: spike, period: 10s, requests_per_unit: 50}
      - {name: plan, unit: month, requests_per_unit: 100000}

  # Five attempts in any 15 minutes.
  - key: login
    rate_limit: {name: login, period: 15m, requests_per_unit: 5, algorithm: sliding_window_log}
