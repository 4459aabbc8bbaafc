# A stand-in for your service. Each answer reports 400 tokens, which the proxy charges on /chat.
static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 9000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: backend
                route_config:
                  response_headers_to_add: [{header: {key: x-tokens-used, value: "400"}}]
                  virtual_hosts:
                    - name: backend
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          direct_response: {status: 200, body: {inline_string: "Hello from the back end\n"}}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
