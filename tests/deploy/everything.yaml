image:
  repository: registry.example.com/penstock
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: registry}]
policy: {existingConfigMap: my-policy}
redis:
  url: rediss+sentinel://a:26379,b:26379/main
  username: penstock
  passwordSecret: {name: redis}
  sentinelPasswordSecret: {name: redis, key: sentinel}
settings:
  redis: {tls: {ca_file: /etc/tls/ca.crt}}
admin: {expose: true, tokenSecret: {name: admin}}
autoscaling: {enabled: true}
podDisruptionBudget: {maxUnavailable: 25%}
networkPolicy:
  enabled: true
  grpcFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: istio-system}}}]
  httpFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{to: [{podSelector: {matchLabels: {app: redis}}}]}]
serviceMonitor: {enabled: true, labels: {release: monitoring}}
alerts:
  enabled: true
  labels: {release: monitoring}
  runbookUrl: https://wiki.example.com/runbook
  disabled: [PenstockMostlyDenying]
dashboard: {enabled: true}
serviceAccount:
  create: true
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/penstock"}
commonLabels: {example.com/cost-center: "42"}
serviceAnnotations: {example.com/owner: "yes"}
podAnnotations: {example.com/note: "a: {{ b }}"}
podLabels: {team: "007"}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: edge, operator: Exists}]
affinity:
  podAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: redis}}}
extraEnv: [{name: PENSTOCK_LOG_LEVEL, value: debug}]
extraVolumes: [{name: tls, secret: {secretName: redis-tls}}]
extraVolumeMounts: [{name: tls, mountPath: /etc/tls, readOnly: true}]
extraContainers:
  - {name: agent, image: registry.example.com/agent, volumeMounts: [{name: tls, mountPath: /tls}]}
extraInitContainers: [{name: prepare, image: registry.example.com/prepare}]
