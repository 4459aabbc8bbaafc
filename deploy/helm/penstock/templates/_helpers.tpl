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

{{/* Takes the root, and perhaps further labels, and a suffix for the name or a whole name. */}}
{{- define "penstock.metadata" -}}
name: {{ .name | default (print (include "penstock.name" .root) (.suffix | default "")) | quote }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- $ours := include "penstock.labels" .root | fromYaml }}
  {{- mergeOverwrite (dict) (.root.Values.commonLabels | default dict) (.labels | default dict) $ours | toYaml | nindent 2 }}
{{- end }}

{{/* The pods' account. `helm upgrade --reuse-values` leaves out values that the last chart lacked, so it may be unset. */}}
{{- define "penstock.serviceAccountName" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{- if $account.name }}{{ $account.name }}{{ else if $account.create }}{{ include "penstock.name" . }}{{ else }}default{{ end -}}
{{- end }}

{{/* Takes the root and a list. A container with no security context gets Penstock's, or Pod Security would refuse the pod. */}}
{{- define "penstock.extraContainers" -}}
{{- $containers := deepCopy .containers -}}
{{- range $containers -}}
  {{- if not (hasKey . "securityContext") }}{{ $_ := set . "securityContext" ($.root.Values.securityContext | default dict) }}{{ end -}}
{{- end -}}
{{- toYaml $containers -}}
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

{{/* Not empty if the user gave no policy, so that the chart's example is in force. */}}
{{- define "penstock.usesExample" -}}
{{ if not (or .Values.policy.files .Values.policy.existingConfigMap (include "penstock.xds" .)) }}true{{ end }}
{{- end }}

{{/* Not empty if this is an upgrade of a release that has a policy of the user's. `helm template` cannot tell. */}}
{{- define "penstock.hadOwnPolicy" -}}
{{- $name := include "penstock.name" . -}}
{{- if and .Release.IsUpgrade (lookup "apps/v1" "Deployment" .Release.Namespace $name) -}}
  {{- /* With xDS or a ConfigMap of the user's, the chart's ConfigMap is missing, or it is the user's by that name. */ -}}
  {{- $files := lookup "v1" "ConfigMap" .Release.Namespace (print $name "-policy") | dig "data" dict -}}
  {{- /* The example is compared as data, since its comments differ between versions of the chart. */ -}}
  {{- $example := .Files.Get "files/example-policy.yaml" | fromYaml -}}
  {{- $hadExample := and (eq (len $files) 1) (deepEqual (get $files "example.yaml" | fromYaml) $example) -}}
  {{- if not $hadExample }}true{{ end -}}
{{- end -}}
{{- end }}

{{/* The size of policy.files as Kubernetes counts it: the bytes of their text, without their names. */}}
{{- define "penstock.policyBytes" -}}
{{ values .Values.policy.files | join "" | len }}
{{- end }}
