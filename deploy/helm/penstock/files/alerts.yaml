# Every selector names job="penstock". The chart replaces that with the release's own job and namespace.
groups:
  - name: penstock
    rules:
      - alert: PenstockDown
        expr: absent(penstock_build_info{job="penstock"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers scrapes, so Envoy is probably limiting nothing.
          runbook: docs/runbook.md#penstockdown

      - alert: PenstockReplicaDown
        expr: up{job="penstock"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook: docs/runbook.md#penstockreplicadown

      - alert: PenstockRestarting
        expr: changes(process_start_time_seconds{job="penstock"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          runbook: docs/runbook.md#penstockrestarting

      - alert: PenstockRedisUnavailable
        expr: max by (namespace, job) (penstock_redis_open_breakers{job="penstock"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Redis node is unavailable, and failure modes decide in its place.
          runbook: docs/runbook.md#penstockredisunavailable

      - alert: PenstockRedisMisconfigured
        expr: max by (namespace, job, cause) (penstock_redis_misconfigured{job="penstock"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Limits are not exact, because of how Redis is set up: {{ $labels.cause }}."
          runbook: docs/runbook.md#penstockredismisconfigured

      - alert: PenstockDegradedAnswers
        expr: |
          sum by (namespace, job) (rate(penstock_degraded_answers_total{job="penstock"}[5m]))
            / sum by (namespace, job) (rate(penstock_calls_total{job="penstock"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are decided without Redis."
          runbook: docs/runbook.md#penstockdegradedanswers

      - alert: PenstockUsageUnrecorded
        expr: sum by (namespace, job) (penstock_unrecorded_counters{job="penstock"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} counters have usage that is only in a replica's memory, where a restart would lose it."
          runbook: docs/runbook.md#penstockusageunrecorded

      - alert: PenstockUsageLost
        expr: sum by (namespace, job, cause) (increase(penstock_lost_usage_total{job="penstock"}[10m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Usage may be missing from Redis, for the cause {{ $labels.cause }}."
          runbook: docs/runbook.md#penstockusagelost

      - alert: PenstockShedding
        expr: |
          sum by (namespace, job) (rate(penstock_calls_total{job="penstock", result="shed"}[5m]))
            / sum by (namespace, job) (rate(penstock_calls_total{job="penstock"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls wait so long that they are not decided."
          runbook: docs/runbook.md#penstockshedding

      # Not 20 ms: Penstock stops waiting for Redis just short of Envoy's timeout, so few decisions take that long.
      - alert: PenstockSlowDecisions
        expr: |
          1 - sum by (namespace, job) (rate(penstock_decision_duration_seconds_bucket{job="penstock", le="0.015"}[5m]))
            / sum by (namespace, job) (rate(penstock_decision_duration_seconds_count{job="penstock"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions take over 15 ms, and Envoy waits 20 ms by default."
          runbook: docs/runbook.md#penstockslowdecisions

      - alert: PenstockCallsFailing
        expr: |
          sum by (namespace, job) (rate(penstock_calls_total{job="penstock", result=~"error|invalid|no_policy"}[5m]))
            / sum by (namespace, job) (rate(penstock_calls_total{job="penstock"}[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls get an error instead of a decision."
          runbook: docs/runbook.md#penstockcallsfailing

      # A client also leaves when its own caller does, which is no fault.
      - alert: PenstockTransportFailing
        expr: |
          sum by (namespace, job, cause) (rate(penstock_transport_failures_total{job="penstock", cause!="client_left"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Calls are lost before any decision, so their requests are not limited: {{ $labels.cause }}."
          runbook: docs/runbook.md#penstocktransportfailing

      # At least one refusal a second, so that a quiet rule with one blocked caller raises nothing.
      - alert: PenstockMostlyDenying
        expr: |
          sum by (namespace, job, domain, rule) (rate(penstock_decisions_total{job="penstock", outcome="denied"}[5m])) > 1
          and
          sum by (namespace, job, domain, rule) (rate(penstock_decisions_total{job="penstock", outcome="denied"}[5m]))
            > sum by (namespace, job, domain, rule) (rate(penstock_decisions_total{job="penstock", outcome="allowed"}[5m]))
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.rule }} in {{ $labels.domain }} refuses more calls than it admits."
          runbook: docs/runbook.md#penstockmostlydenying

      - alert: PenstockUnknownDomain
        expr: sum by (namespace, job) (rate(penstock_unmatched_descriptors_total{job="penstock", domain="(unknown)"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Proxies ask about a domain that the policy lacks, so that traffic is not limited.
          runbook: docs/runbook.md#penstockunknowndomain

      - alert: PenstockPolicyRefused
        expr: max by (namespace, job) (penstock_policy_stale{job="penstock"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The latest policy was refused. An older one is in force, and new replicas cannot serve.
          runbook: docs/runbook.md#penstockpolicyrefused

      - alert: PenstockPoliciesDiffer
        expr: count by (namespace, job) (count by (namespace, job, version) (penstock_policy_rules{job="penstock"})) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replicas enforce different versions of the policy.
          runbook: docs/runbook.md#penstockpoliciesdiffer

      - alert: PenstockXdsDisconnected
        expr: min by (namespace, job) (penstock_xds_connected{job="penstock"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot reach the xDS server, so changes of policy do not arrive.
          runbook: docs/runbook.md#penstockxdsdisconnected

      - alert: PenstockEvictingCounters
        expr: sum by (namespace, job) (rate(penstock_memory_evictions_total{job="penstock"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica's memory is full, and it forgets counters that are in use.
          runbook: docs/runbook.md#penstockevictingcounters

      - alert: PenstockGrantsStale
        expr: max by (namespace, job) (penstock_grants_stale{job="penstock"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica cannot keep its grants up to date.
          runbook: docs/runbook.md#penstockgrantsstale

      - alert: PenstockPlanMissing
        expr: sum by (namespace, job) (rate(penstock_missing_plans_total{job="penstock"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Callers have been granted a plan that the policy lacks, and get their rule's own.
          runbook: docs/runbook.md#penstockplanmissing

      - alert: PenstockLosingEvents
        expr: sum by (namespace, job) (rate(penstock_events_total{job="penstock", result="lost"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events were given up, since the webhook did not take them.
          runbook: docs/runbook.md#penstocklosingevents
