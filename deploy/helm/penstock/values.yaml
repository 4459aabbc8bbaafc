# No image is published. Build deploy/Dockerfile, and name the result here.
image:
  repository: penstock
  # Empty means the chart's appVersion. A digest (sha256:...) wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The name of the Deployment and the Service, if not the release's.
fullnameOverride: ""

# More than one needs Redis.
replicas: 1

# A change to the policy reaches running pods without a restart.
policy:
  # File names and their text, 1 MiB at most in all: --set-file 'policy.files.shop\.yaml=shop.yaml'
  files: {}
  # Or a ConfigMap of your own.
  existingConfigMap: ""
  # With neither, a trial gets the chart's example. With Redis, or in place of a release's own policy, the chart
  # takes that for a forgotten policy, and refuses unless this is true.
  useExample: false

# Without a URL, counters live in the pod's memory and are lost when it restarts.
redis:
  # redis://, rediss://, redis+cluster:// or redis+sentinel://, without credentials.
  url: ""
  # Or the whole URL, credentials and all, from a Secret.
  urlSecret: {name: "", key: url}
  username: ""
  # These are read on each connect, so they can be rotated without a restart.
  passwordSecret: {name: "", key: password}
  sentinelPasswordSecret: {name: "", key: password}

# Penstock's settings file. A change restarts the pods. A key that is not in files/known-settings.yaml is refused.
settings:
  # Without a CPU limit there would be a thread for each core of the node, up to 8.
  threads: 2
  log:
    format: json

# The console and the admin API stay on the pod's loopback, for `kubectl port-forward` and `kubectl exec`.
admin:
  # Listen on the pod's address too, and join the headless Service. This needs a token.
  expose: false
  tokenSecret: {name: "", key: token}
  # A second token, which may only read.
  readTokenSecret: {name: "", key: token}

# Where events are posted. If that URL holds no credential, `settings.events.url` does as well.
events:
  urlSecret: {name: "", key: url}

# A stopping pod fails /ready, keeps answering while proxies learn of it, and then finishes the calls in flight.
# It may take the timeout once more to record what it decided without Redis.
drain:
  delaySeconds: 10
  timeoutSeconds: 5

# No CPU limit: a throttled pod pauses for longer than the 20 ms that Envoy waits.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 512Mi}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# The chart adds the label selector.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

# Whoever can call Penstock can spend any caller's allowance, so name your proxies here. It is off by default
# because Envoy would let all traffic through if the policy shut it out.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy's `from`, for each port. An empty list lets nobody in.
  grpcFrom: []
  httpFrom: []
  adminFrom: []
  # Rules, as in a NetworkPolicy's `egress`. If there are any, only these and DNS are allowed out.
  egress: []

# These two need the Prometheus Operator; `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # Where your copy of docs/runbook.md is served, for each alert's runbook_url.
  runbookUrl: ""
  # Names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# The pods' identity, for a cloud's workload identity. Penstock itself needs no rights in Kubernetes.
serviceAccount:
  create: false
  # The account to create, or an existing one. Empty means the Deployment's name with `create`, or else `default`.
  name: ""
  # For an account that the chart creates, such as eks.amazonaws.com/role-arn.
  annotations: {}
  # Only a container that calls the Kubernetes API needs this token. Workload identity brings its own.
  automountServiceAccountToken: false

# These go on every object and on the pods, but into no selector, so an upgrade may change them. That restarts the pods.
# An object's own labels, such as podLabels, win over them.
commonLabels: {}
serviceAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
# For TLS files, say, which `settings` can then name.
extraVolumes: []
extraVolumeMounts: []
# Containers, as in a pod, that run beside Penstock or before it. One without a securityContext gets the one below.
# They can mount extraVolumes, and must leave the ports 8080, 8081 and 6070 to Penstock.
extraContainers: []
extraInitContainers: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
