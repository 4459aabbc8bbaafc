{{/* Refuses values that the schema allows one by one, but that would not work, or not safely. */}}
{{- define "penstock.checks" -}}
{{- $redis := .Values.redis -}}
{{- $most := include "penstock.mostReplicas" . | int -}}
{{- if not (include "penstock.redis" .) -}}
  {{- if gt $most 1 -}}
    {{- fail (printf "%d replicas without Redis would each count alone, and admit %d times the limit; set redis.url or redis.urlSecret.name" $most $most) -}}
  {{- end -}}
  {{- if or $redis.username $redis.passwordSecret.name $redis.sentinelPasswordSecret.name -}}
    {{- fail "there are Redis credentials but no Redis; set redis.url or redis.urlSecret.name" -}}
  {{- end -}}
{{- end -}}
{{- if and $redis.url $redis.urlSecret.name -}}
  {{- fail "set redis.url or redis.urlSecret.name, not both" -}}
{{- end -}}
{{- if and (contains "@" $redis.url) (not (hasPrefix "redis+unix:///" $redis.url)) -}}
  {{- fail "redis.url goes into a ConfigMap, so it must hold no credentials; use redis.username and redis.passwordSecret, or redis.urlSecret" -}}
{{- end -}}

{{- if gt (len (compact (list .Values.policy.files .Values.policy.existingConfigMap .Values.policy.useExample (include "penstock.xds" .)))) 1 -}}
  {{- fail "set only one of policy.files, policy.existingConfigMap, policy.useExample and settings.policy.xds.server" -}}
{{- end -}}
{{- $policyBytes := include "penstock.policyBytes" . | int -}}
{{- $configMapBytes := 1048576 -}}
{{- if gt $policyBytes $configMapBytes -}}
  {{- fail (printf "policy.files hold %d bytes, and a ConfigMap holds at most %d; shorten the policy, divide its domains among several releases, or serve it over xDS with settings.policy.xds.server" $policyBytes $configMapBytes) -}}
{{- end -}}

{{- if and .Values.admin.expose (not .Values.admin.tokenSecret.name) -}}
  {{- fail "the admin port can reset counters, so admin.expose needs admin.tokenSecret.name" -}}
{{- end -}}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.grpcFrom) (not .Values.networkPolicy.httpFrom) -}}
  {{- fail "this NetworkPolicy would shut every caller out; name your proxies in networkPolicy.grpcFrom" -}}
{{- end -}}
{{- if .Values.autoscaling.enabled -}}
  {{- if gt (int .Values.autoscaling.minReplicas) $most -}}
    {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
  {{- end -}}
  {{- if not (or (dig "requests" "cpu" "" .Values.resources) (dig "limits" "cpu" "" .Values.resources)) -}}
    {{- fail "autoscaling measures CPU against resources.requests.cpu, which is not set" -}}
  {{- end -}}
{{- end -}}

{{- $account := .Values.serviceAccount | default dict -}}
{{- if and $account.annotations (not $account.create) -}}
  {{- fail "serviceAccount.annotations go only on an account that the chart creates; set serviceAccount.create=true, or annotate your own account" -}}
{{- end -}}
{{- /* The ServiceMonitor tells the two Services apart by their component. */ -}}
{{- range include "penstock.labels" . | fromYaml | keys | concat (list "app.kubernetes.io/component") -}}
  {{- if hasKey ($.Values.commonLabels | default dict) . -}}
    {{- fail (printf "commonLabels cannot hold %s, which the chart sets itself" .) -}}
  {{- end -}}
{{- end -}}
{{- $containers := list "penstock" -}}
{{- range concat (.Values.extraInitContainers | default list) (.Values.extraContainers | default list) -}}
  {{- if has .name $containers -}}
    {{- fail (printf "the pod already has a container named %q; rename the one in extraContainers or extraInitContainers" .name) -}}
  {{- end -}}
  {{- $containers = append $containers .name -}}
{{- end -}}

{{- $ports := "the chart's probes and Services depend on it" -}}
{{- $refused := dict
  "grpc.address" $ports
  "http.address" $ports
  "admin.address" "use admin.expose"
  "admin.token" "use admin.tokenSecret"
  "admin.read_token" "use admin.readTokenSecret"
  "policy.path" "use policy.files or policy.existingConfigMap"
  "redis.url" "use redis.url or redis.urlSecret"
  "redis.login.password" "use redis.passwordSecret"
  "redis.sentinel_login.password" "use redis.sentinelPasswordSecret"
  "per_second_redis.login.password" "use password_file with extraVolumes"
  "per_second_redis.sentinel_login.password" "use password_file with extraVolumes"
  "replicas" "use replicas or autoscaling.maxReplicas"
  "shutdown.delay" "use drain.delaySeconds"
  "shutdown.timeout" "use drain.timeoutSeconds"
-}}
{{- $given := include "penstock.givenSettings" . | fromJson -}}
{{- range $name, $advice := $refused -}}
  {{- if hasKey $given $name }}{{ fail (printf "settings.%s cannot be set; %s" $name $advice) }}{{ end -}}
{{- end -}}
{{- $hasRedis := include "penstock.redis" . -}}
{{- range .Values.extraEnv -}}
  {{- if has .name (list "PENSTOCK_REDIS" "PENSTOCK_REDIS_URL") }}{{ $hasRedis = true }}{{ end -}}
{{- end -}}
{{- /* A user name alone is allowed, and a socket's path may hold any character. */ -}}
{{- if regexMatch "^[^/]*//([^/:][^:]*)?:.+@" (get $given "per_second_redis.url" | toString) -}}
  {{- fail "settings.per_second_redis.url goes into a ConfigMap, so it must hold no password; use login.password_file with extraVolumes" -}}
{{- end -}}
{{- if and (get $given "per_second_redis.url") (not $hasRedis) -}}
  {{- fail "settings.per_second_redis holds only the limits of one second; set redis.url or redis.urlSecret.name too" -}}
{{- end -}}

{{- /* The example has no rule for the user's domain, so their traffic would pass unlimited and nothing would fail. */ -}}
{{- if and (include "penstock.usesExample" .) (not .Values.policy.useExample) -}}
  {{- $advice := `give yours on every install and upgrade, with --set-file 'policy.files.shop\.yaml=shop.yaml' or policy.existingConfigMap, or set policy.useExample=true` -}}
  {{- if include "penstock.hadOwnPolicy" . -}}
    {{- fail (print "this upgrade would replace the release's policy with the example; " $advice) -}}
  {{- end -}}
  {{- if $hasRedis -}}
    {{- fail (print "there is a Redis but no policy, so only the example would be in force; " $advice) -}}
  {{- end -}}
{{- end -}}
{{- end }}
