apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (dict "root" . "suffix" "-settings") | nindent 2 }}
data:
  settings.yaml: | {{- include "penstock.settings" . | nindent 4 }}
    {{- /* Only a pod that is starting needs this, so it is kept out of the checksum, and scaling restarts nothing. */}}
    replicas: {{ include "penstock.mostReplicas" . }}
