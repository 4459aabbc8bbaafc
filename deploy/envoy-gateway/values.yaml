# Values for Envoy Gateway's own chart. It runs the rate-limit service itself and sends it rules over xDS, so
# Penstock's image takes the place of its default one, and Penstock's chart is not needed.
global:
  images:
    ratelimit:
      # Where you pushed the image. That chart needs all of REGISTRY/NAME:TAG.
      image: registry.example.com/penstock:0.1.0
config:
  envoyGateway:
    rateLimit:
      backend:
        type: Redis
        redis:
          url: redis.redis-system.svc.cluster.local:6379
    provider:
      kubernetes:
        rateLimitDeployment:
          container:
            # Optional. Without these, it keeps to fixed windows and answers with an error while Redis is down.
            env:
              - {name: PENSTOCK_ALGORITHM, value: gcra}
              - {name: PENSTOCK_CHARGE, value: allowed}
              - {name: PENSTOCK_ON_STORE_FAILURE, value: local}
