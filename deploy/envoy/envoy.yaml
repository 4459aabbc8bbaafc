# Envoy on 127.0.0.1:10000, in front of a back end on port 9000, asking Penstock on port 8081.
#
#   penstock serve --policy deploy/envoy/policy.yaml
#   envoy -c deploy/envoy/envoy.yaml
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                # Without this, remote_address is whatever the client writes in X-Forwarded-For.
                use_remote_address: true
                # Without these, //chat and /%63hat would miss the route /chat, and so its limit.
                normalize_path: true
                merge_slashes: true
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: shop
                      # The default of 20 ms would take one pause of a busy machine for an outage.
                      timeout: 0.1s
                      failure_mode_deny: false
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: penstock}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: shop
                      domains: ["*"]
                      # Envoy adds Penstock's headers to those of the back end, which would then stand twice.
                      response_headers_to_remove: [ratelimit-limit, ratelimit-remaining, ratelimit-reset]
                      routes:
                        # A budget that is checked before the work, and charged with what the back end reports.
                        - match: {prefix: /chat}
                          route: {cluster: backend}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions:
                                    - request_headers: {header_name: x-api-key, descriptor_key: chat_tokens}
                                  hits_addend: {number: 0}
                                - actions:
                                    - request_headers: {header_name: x-api-key, descriptor_key: chat_tokens}
                                  hits_addend: {format: "%RESP(x-tokens-used)%"}
                                  apply_on_stream_done: true
                        # A limit for each address and one for each API key. The back end may give a request back,
                        # say for a cache hit. A 429 never reaches it, so a 429 earns no refund.
                        - match: {prefix: /}
                          route: {cluster: backend}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions:
                                    - remote_address: {}
                                - actions:
                                    - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                                - actions:
                                    - request_headers: {header_name: x-api-key, descriptor_key: api_key}
                                  hits_addend: {format: "%RESP(x-refund)%", is_negative_hits: true}
                                  apply_on_stream_done: true
  clusters:
    - name: penstock
      type: STRICT_DNS
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      # Past the default of 1,024 calls at once, Envoy would let requests through without asking.
      circuit_breakers:
        thresholds: [{max_requests: 100000, max_pending_requests: 100000}]
      # A replica that is stopping fails this check while it still answers, so no call is lost.
      health_checks:
        - grpc_health_check: {}
          interval: 1s
          no_traffic_interval: 1s
          timeout: 1s
          healthy_threshold: 1
          unhealthy_threshold: 1
      load_assignment:
        cluster_name: penstock
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
    - name: backend
      type: STRICT_DNS
      connect_timeout: 1s
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9000}}}
