{{- if not (or .Values.policy.existingConfigMap (include "penstock.xds" .)) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "penstock.metadata" (dict "root" . "suffix" "-policy") | nindent 2 }}
data:
  {{- range $file, $text := .Values.policy.files | default (dict "example.yaml" (.Files.Get "files/example-policy.yaml")) }}
  {{- /* As JSON strings, the one form that Helm leaves byte for byte. */}}
  {{ toJson $file }}: {{ toJson $text }}
  {{- end }}
{{- end }}
