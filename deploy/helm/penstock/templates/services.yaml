{{- define "penstock.servicePorts" -}}
{{- $certificate := include "penstock.setting" (dict "root" . "name" "grpc.tls.cert_file") -}}
- {name: grpc, port: 8081, targetPort: grpc, appProtocol: {{ if $certificate }}tls{{ else }}grpc{{ end }}}
- {name: http, port: 8080, targetPort: http, appProtocol: http}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "penstock.metadata" (dict "root" . "labels" (dict "app.kubernetes.io/component" "service")) | nindent 2 }}
  {{- with .Values.serviceAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "penstock.selector" . | nindent 4 }}
  ports: {{- include "penstock.servicePorts" . | nindent 4 }}
---
# Resolves to every ready pod, so that Envoy spreads its calls. A cluster IP would pin each connection to one pod.
apiVersion: v1
kind: Service
metadata:
  {{- include "penstock.metadata" (dict "root" . "suffix" "-headless") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "penstock.selector" . | nindent 4 }}
  ports: {{- include "penstock.servicePorts" . | nindent 4 }}
    {{- if .Values.admin.expose }}
    - {name: admin, port: 6070, targetPort: admin, appProtocol: http}
    {{- end }}
