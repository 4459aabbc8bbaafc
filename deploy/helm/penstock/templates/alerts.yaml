{{- if .Values.alerts.enabled -}}
{{- /* The ServiceMonitor's job is named after the Service. Each release alerts on its own pods alone. */ -}}
{{- $ours := printf "job=%q, namespace=%q" (include "penstock.name" .) .Release.Namespace -}}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups -}}
{{- $rules := list -}}
{{- $unknown := .Values.alerts.disabled -}}
{{- range $rule := $group.rules -}}
  {{- $unknown = without $unknown $rule.alert -}}
  {{- $_ := set $rule "expr" (replace `job="penstock"` $ours $rule.expr) -}}
  {{- with $.Values.alerts.runbookUrl -}}
    {{- $_ := set $rule.annotations "runbook_url" (print . "#" (lower $rule.alert)) -}}
  {{- end -}}
  {{- if not (has $rule.alert $.Values.alerts.disabled) }}{{ $rules = append $rules $rule }}{{ end -}}
{{- end -}}
{{- with $unknown }}{{ fail (printf "alerts.disabled: there is no alert %q" (first .)) }}{{ end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "penstock.metadata" (dict "root" . "labels" .Values.alerts.labels) | nindent 2 }}
spec:
  groups: {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
