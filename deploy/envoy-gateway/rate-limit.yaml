# 20 requests a minute for each API key, on the HTTPRoute `shop` in the same namespace.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: per-key
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}
  rateLimit:
    global:
      rules:
        - clientSelectors:
            - headers:
                - {name: x-api-key, type: Distinct}
          limit: {requests: 20, unit: Minute}
