# Has Istio's ingress gateway ask Penstock about every request: once by client address, and once by API key.
# It expects the chart as release `penstock` in namespace `penstock`, with a policy for the domain `shop`.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: penstock
  namespace: istio-system
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: shop
            timeout: 0.1s
            failure_mode_deny: false
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  # Istio's own cluster for the Service, which spreads calls over the replicas.
                  cluster_name: outbound|8081||penstock.penstock.svc.cluster.local
                  # The default is the cluster's name. Penstock accepts that, but a sidecar in front of it may not.
                  authority: penstock.penstock.svc.cluster.local
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            # Behind a load balancer this is the balancer's address, unless gatewayTopology.numTrustedProxies is set.
            - actions:
                - remote_address: {}
            - actions:
                - request_headers: {header_name: x-api-key, descriptor_key: api_key}
