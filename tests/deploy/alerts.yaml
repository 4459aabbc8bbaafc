# A story for each alert, with a sample a minute: half an hour of health, half an hour of the fault, and half an hour
# of health again. Where it can, health lies just short of the threshold. `labels` and `summary` are those expected.
PenstockDown:
  series:
    'penstock_build_info{job="penstock", instance="a"}': 1x9 stale
    'penstock_build_info{job="penstock", instance="b"}': 1x29 stale _x29 1x29
    'penstock_build_info{job="other", instance="c"}': 1x89

PenstockReplicaDown:
  series:
    'up{job="penstock", instance="a"}': 1x29 0x29 1x29
    'up{job="penstock", instance="b"}': 1x89
    'up{job="other", instance="c"}': 0x89
  labels: {instance: a}
  summary: a does not answer scrapes.

PenstockRestarting:
  series:
    'process_start_time_seconds{job="penstock", instance="a"}': 0x29 1800+60x29 3600x29
    'process_start_time_seconds{job="other", instance="c"}': 0+60x89
  labels: {instance: a}
  summary: a keeps restarting.

PenstockRedisUnavailable:
  series:
    'penstock_redis_open_breakers{job="penstock", instance="a"}': 0x29 2x29 0x29
    'penstock_redis_open_breakers{job="penstock", instance="b"}': 0x89

PenstockRedisMisconfigured:
  series:
    'penstock_redis_misconfigured{job="penstock", cause="eviction"}': 0x29 1x29 0x29
    'penstock_redis_misconfigured{job="penstock", cause="hash_tags"}': 0x9 1x4 0x74
  labels: {cause: eviction}
  summary: "Limits are not exact, because of how Redis is set up: eviction."

PenstockDegradedAnswers:
  series:
    'penstock_calls_total{job="penstock", result="allowed"}': 0+1000x89
    'penstock_degraded_answers_total{job="penstock", mode="local"}': 0+9x29 281+20x29 870+9x29
  summary: 2% of calls are decided without Redis.

PenstockUsageUnrecorded:
  series:
    'penstock_unrecorded_counters{job="penstock", instance="a"}': 0x9 3x4 0x14 40x29 0x29
    'penstock_unrecorded_counters{job="penstock", instance="b"}': 0x89
  summary: 40 counters have usage that is only in a replica's memory, where a restart would lose it.

PenstockUsageLost:
  series:
    'penstock_lost_usage_total{job="penstock", cause="connection"}': 0x29 1+1x29 30x29
    'penstock_lost_usage_total{job="penstock", cause="no_room"}': 0x89
  labels: {cause: connection}
  summary: Usage may be missing from Redis, for the cause connection.

PenstockShedding:
  series:
    'penstock_calls_total{job="penstock", result="allowed"}': 0+980x89
    'penstock_calls_total{job="penstock", result="shed"}': 0+9x29 281+20x29 870+9x29
  summary: 2% of calls wait so long that they are not decided.

PenstockSlowDecisions:
  series:
    'penstock_decision_duration_seconds_count{job="penstock"}': 0+1000x89
    'penstock_decision_duration_seconds_bucket{job="penstock", le="0.02"}': 0+1000x89
    'penstock_decision_duration_seconds_bucket{job="penstock", le="0.015"}': 0+991x29 29719+980x29 59130+991x29
  summary: 2% of decisions take over 15 ms, and Envoy waits 20 ms by default.

PenstockCallsFailing:
  series:
    'penstock_calls_total{job="penstock", result="denied"}': 0+980x89
    'penstock_calls_total{job="penstock", result="error"}': 0+9x29 271+10x29 570+9x29
    'penstock_calls_total{job="penstock", result="invalid"}': 0x29 10+10x29 300x29
  summary: 2% of calls get an error instead of a decision.

PenstockTransportFailing:
  series:
    'penstock_transport_failures_total{job="penstock", cause="protocol"}': 0x19 1x9 2+1x29 31x29
    'penstock_transport_failures_total{job="penstock", cause="client_left"}': 0+100x89
  labels: {cause: protocol}
  summary: "Calls are lost before any decision, so their requests are not limited: protocol."

PenstockMostlyDenying:
  series:
    'penstock_decisions_total{job="penstock", domain="shop", rule="busy", outcome="allowed"}': 0+100x89
    'penstock_decisions_total{job="penstock", domain="shop", rule="busy", outcome="denied"}': 0+90x29 2810+200x29 8700+90x29
    'penstock_decisions_total{job="penstock", domain="shop", rule="quiet", outcome="allowed"}': 0x89
    'penstock_decisions_total{job="penstock", domain="shop", rule="quiet", outcome="denied"}': 0+50x89
  labels: {domain: shop, rule: busy}
  summary: busy in shop refuses more calls than it admits.

PenstockUnknownDomain:
  series:
    'penstock_unmatched_descriptors_total{job="penstock", domain="(unknown)"}': 0x19 1x9 2+1x29 31x29
    'penstock_unmatched_descriptors_total{job="penstock", domain="shop"}': 0+100x89

PenstockPolicyRefused:
  series:
    'penstock_policy_stale{job="penstock", instance="a"}': 0x29 1x29 0x29
    'penstock_policy_stale{job="penstock", instance="b"}': 0x89

PenstockPoliciesDiffer:
  series:
    'penstock_policy_rules{job="penstock", instance="a", version="old"}': 3x29 stale
    'penstock_policy_rules{job="penstock", instance="a", version="new"}': _x30 4x59
    'penstock_policy_rules{job="penstock", instance="b", version="old"}': 3x59 stale
    'penstock_policy_rules{job="penstock", instance="b", version="new"}': _x60 4x29

PenstockXdsDisconnected:
  series:
    'penstock_xds_connected{job="penstock", instance="a"}': 1x29 0x29 1x29
    'penstock_xds_connected{job="penstock", instance="b"}': 1x89

PenstockEvictingCounters:
  series:
    'penstock_memory_evictions_total{job="penstock"}': 0x29 10+10x29 300x29

PenstockGrantsStale:
  series:
    'penstock_grants_stale{job="penstock", instance="a"}': 0x29 1x29 0x29
    'penstock_grants_stale{job="penstock", instance="b"}': 0x89

PenstockPlanMissing:
  series:
    'penstock_missing_plans_total{job="penstock"}': 0x31 10+10x27 280x29

PenstockLosingEvents:
  series:
    'penstock_events_total{job="penstock", result="lost"}': 0x31 10+10x27 280x29
    'penstock_events_total{job="penstock", result="delivered"}': 0+10x89
