{{/*
Penstock takes a setting nested, under a dotted name, or as a shorthand. The chart reads `settings` only through
"penstock.givenSettings", which has one name for each, so that no spelling gets past a check.
*/}}

{{/* The user's settings as a JSON object, by their full dotted names and without nulls. */}}
{{- define "penstock.givenSettings" -}}
{{- $known := .Files.Get "files/known-settings.yaml" | fromYaml -}}
{{- $given := dict -}}
{{- /* Keys come in sorted order, so the user's `log.format` wins over the `log` of values.yaml. */ -}}
{{- range $key, $value := .Values.settings -}}
  {{- /* Penstock expands the dots of a top-level key first, so such a key may reach into a mapping. */ -}}
  {{- $path := splitList "." $key -}}
  {{- range rest $path | reverse }}{{ $value = dict . $value }}{{ end -}}
  {{- include "penstock.gatherSettings" (dict "name" (first $path) "value" $value "known" $known "given" $given) -}}
{{- end -}}
{{- toJson $given -}}
{{- end }}

{{/* Adds one setting, or all of a group's, to `given`. It follows `flatten` in src/cli/settings.rs. */}}
{{- define "penstock.gatherSettings" -}}
{{- $kind := get .known.settings .name -}}
{{- $isNull := kindIs "invalid" .value -}}
{{- $isMap := kindIs "map" .value -}}
{{- if $kind -}}
  {{- if $isNull -}}
    {{- $_ := unset .given .name -}}
  {{- else if and (eq $kind "mapping") $isMap -}}
    {{- $_ := set .given .name (mergeOverwrite (get .given .name | default dict) .value) -}}
  {{- else if eq $kind "mapping" -}}
    {{- fail (printf "settings.%s takes a mapping, such as {key: value}" .name) -}}
  {{- else if $isMap -}}
    {{- fail (printf "settings.%s takes a value, and has no settings under it" .name) -}}
  {{- else -}}
    {{- $_ := set .given .name .value -}}
  {{- end -}}
{{- else if not (hasKey .known.groups .name) -}}
  {{- include "penstock.refuseUnknownSetting" . -}}
{{- else if $isMap -}}
  {{- range $key, $value := .value -}}
    {{- include "penstock.gatherSettings" (dict "name" (print $.name "." $key) "value" $value "known" $.known "given" $.given) -}}
  {{- end -}}
{{- else if not $isNull -}}
  {{- $main := get .known.groups .name -}}
  {{- if not $main }}{{ fail (printf "settings.%s is a group of settings, and takes no value of its own" .name) }}{{ end -}}
  {{- $_ := set .given $main .value -}}
{{- end -}}
{{- end }}

{{/* Names the key, and lists those of the innermost group that it is in. */}}
{{- define "penstock.refuseUnknownSetting" -}}
{{- $prefix := "" -}}
{{- range $group, $_ := .known.groups -}}
  {{- if hasPrefix (print $group ".") $.name }}{{ $prefix = print $group "." }}{{ end -}}
{{- end -}}
{{- $valid := list -}}
{{- range $name, $_ := .known.settings -}}
  {{- if hasPrefix $prefix $name }}{{ $valid = append $valid (trimPrefix $prefix $name | splitList "." | first) }}{{ end -}}
{{- end -}}
{{- $group := print "settings." $prefix | trimSuffix "." -}}
{{- fail (printf "settings.%s is not a setting; the keys of %s are %s" .name $group (uniq $valid | join ", ")) -}}
{{- end }}

{{/* Takes the root and a dotted name. It is empty if the user did not give that setting. */}}
{{- define "penstock.setting" -}}
{{ get (include "penstock.givenSettings" .root | fromJson) .name }}
{{- end }}

{{/* The settings file: the user's, and those that follow from other values. */}}
{{- define "penstock.settings" -}}
{{- $settings := include "penstock.givenSettings" . | fromJson -}}
{{- $_ := set $settings "shutdown.delay" (printf "%ds" (int .Values.drain.delaySeconds)) -}}
{{- $_ := set $settings "shutdown.timeout" (printf "%ds" (int .Values.drain.timeoutSeconds)) -}}
{{- with .Values.redis.url }}{{ $_ := set $settings "redis.url" . }}{{ end -}}
{{- with .Values.redis.username }}{{ $_ := set $settings "redis.login.username" . }}{{ end -}}
{{- $file := dict -}}
{{- range $name, $value := $settings -}}
  {{- $path := splitList "." $name -}}
  {{- $group := $file -}}
  {{- range initial $path -}}
    {{- if not (hasKey $group .) }}{{ $_ := set $group . dict }}{{ end -}}
    {{- $group = get $group . -}}
  {{- end -}}
  {{- $_ := set $group (last $path) $value -}}
{{- end -}}
{{- toYaml $file -}}
{{- end }}
