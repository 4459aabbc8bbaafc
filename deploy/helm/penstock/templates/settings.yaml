apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (dict "root" . "suffix" "-settings") | nindent 2 }}
data:
  settings.yaml: | {{- include "penstock.settings" . | nindent 4 }}
