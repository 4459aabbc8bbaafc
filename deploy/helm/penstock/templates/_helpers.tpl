{{/* Short enough for "-headless" to follow. */}}
{{- define "penstock.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-penstock") (contains "penstock" .Release.Name) -}}
{{- $name = .Values.fullnameOverride | default $name | trunc 54 | trimSuffix "-" -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" $name) -}}
{{- fail (printf "%q cannot name a Service, which starts with a letter and has no dots; set fullnameOverride" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "penstock.selector" -}}
app.kubernetes.io/name: penstock
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "penstock.labels" -}}
{{ include "penstock.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the root, and perhaps a suffix for the name and further labels. */}}
{{- define "penstock.metadata" -}}
name: {{ print (include "penstock.name" .root) (.suffix | default "") | quote }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- merge (include "penstock.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "penstock.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{- define "penstock.mostReplicas" -}}
{{ ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled | int }}
{{- end }}

{{/* Not empty if there is a Redis. */}}
{{- define "penstock.redis" -}}
{{ or .Values.redis.url .Values.redis.urlSecret.name }}
{{- end }}

{{/* Not empty if policies come over xDS, and so from no ConfigMap. */}}
{{- define "penstock.xds" -}}
{{ include "penstock.setting" (dict "root" . "name" "policy.xds.server") }}
{{- end }}
