# Envoy limits a back end by asking Penstock, which counts in Redis; Prometheus and Grafana watch.
#
#   docker compose -f deploy/compose/compose.yaml up --build
#   curl -i -H 'x-api-key: key-1' http://127.0.0.1:10000/
name: penstock

x-unprivileged: &unprivileged
  user: "65534:65534"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-envoy: &envoy
  <<: *unprivileged
  image: envoyproxy/envoy:v1.40.2

services:
  envoy:
    <<: *envoy
    entrypoint:
      - sh
      - -c
      - exec envoy --disable-hot-restart --config-yaml "$$(sed -f /etc/example/hosts.sed /etc/example/envoy.yaml)"
    volumes:
      - ../envoy/envoy.yaml:/etc/example/envoy.yaml:ro
      - ./hosts.sed:/etc/example/hosts.sed:ro
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [backend, penstock]

  backend:
    <<: *envoy
    entrypoint: [envoy, --disable-hot-restart, --concurrency, "1", -c, /etc/example/backend.yaml]
    volumes:
      - ./backend.yaml:/etc/example/backend.yaml:ro

  penstock:
    <<: *unprivileged
    image: penstock:0.1.0
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [/bin/penstock, serve, --policy=/etc/example/policy.yaml, "--grpc=:8081", "--http=:8080"]
    environment:
      PENSTOCK_REDIS_URL: redis://redis:6379
      # The console leaves the container's loopback only if you have set a token.
      PENSTOCK_ADMIN_TOKEN:
      PENSTOCK_ADMIN_ADDRESS: "${PENSTOCK_ADMIN_TOKEN:+:6070}"
    volumes:
      # The folder, since a mounted file would keep its old contents when an editor replaces it.
      - ../envoy:/etc/example:ro
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081", "127.0.0.1:6070:6070"]
    depends_on: [redis]

  redis:
    <<: *unprivileged
    image: redis:7.4-alpine
    command: [redis-server, --save, ""]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/penstock/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Whoever reaches the port may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/penstock.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/penstock.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/penstock.yaml:ro
      - ../helm/penstock/files/dashboard.json:/etc/dashboards/penstock.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
