{{- $account := .Values.serviceAccount | default dict -}}
{{- if $account.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "penstock.metadata" (dict "root" . "name" (include "penstock.serviceAccountName" .)) | nindent 2 }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ $account.automountServiceAccountToken | default false }}
{{- end }}
