{{- $rules := .Values.networkPolicy -}}
{{- if $rules.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "penstock.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "penstock.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $rules.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port := list "grpc" "http" "admin" }}
    {{- /* A rule with an empty `from` would let everyone in. */}}
    {{- with get $rules (print $port "From") }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- end }}
  {{- with $rules.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
