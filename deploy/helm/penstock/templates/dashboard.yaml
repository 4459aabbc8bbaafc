{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  penstock.json: | {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
