{{- include "penstock.checks" . -}}
{{- $name := include "penstock.name" . -}}
{{- $selector := include "penstock.selector" . | fromYaml -}}
{{- $fromFiles := not (include "penstock.xds" .) -}}
{{- $logins := dict "login" .Values.redis.passwordSecret "sentinel-login" .Values.redis.sentinelPasswordSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "penstock.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      {{- /* Neither the policy nor the chart's version is in here, so that changing them restarts nothing. */}}
      labels: {{- mergeOverwrite (dict) (.Values.commonLabels | default dict) (.Values.podLabels | default dict) $selector | toYaml | nindent 8 }}
      {{- $checksum := dict "checksum/settings" (include "penstock.settings" . | sha256sum) }}
      annotations: {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- /* Even `default` is named: if the field is removed, Kubernetes restores the last name from a deprecated copy. */}}
      serviceAccountName: {{ include "penstock.serviceAccountName" . | quote }}
      automountServiceAccountToken: {{ (.Values.serviceAccount).automountServiceAccountToken | default false }}
      # Services' variables, such as PENSTOCK_REDIS_PORT, would look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds (mul 2 .Values.drain.timeoutSeconds) 5 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $ourPods := dict "labelSelector" (dict "matchLabels" $selector) "matchLabelKeys" (list "pod-template-hash") }}
        {{- range . }}
        {{- list (merge (deepCopy .) $ourPods) | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with .Values.extraInitContainers }}
      initContainers: {{- include "penstock.extraContainers" (dict "root" $ "containers" .) | nindent 8 }}
      {{- end }}
      containers:
        - name: penstock
          image: {{ include "penstock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/bin/penstock]
          args:
            - serve
            {{- if $fromFiles }}
            - --policy=/etc/penstock/policy
            {{- end }}
            - --grpc=:8081
            - --http=:8080
            - --admin={{ if not .Values.admin.expose }}127.0.0.1{{ end }}:6070
          env:
            - {name: PENSTOCK_CONFIG, value: /etc/penstock/settings/settings.yaml}
            {{- range $variable, $secret := dict "REDIS_URL" .Values.redis.urlSecret "ADMIN_TOKEN" .Values.admin.tokenSecret "ADMIN_READ_TOKEN" .Values.admin.readTokenSecret "EVENTS_URL" (get (.Values.events | default dict) "urlSecret") }}
            {{- if and $secret $secret.name }}
            - name: PENSTOCK_{{ $variable }}
              valueFrom: {secretKeyRef: {{ toJson $secret }}}
            {{- end }}
            {{- end }}
            {{- range $login, $secret := $logins }}
            {{- if $secret.name }}
            - name: PENSTOCK_REDIS_{{ $login | replace "-" "_" | upper }}_PASSWORD_FILE
              value: /etc/penstock/redis-{{ $login }}/password
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: grpc, containerPort: 8081}
            - {name: http, containerPort: 8080}
            {{- if .Values.admin.expose }}
            - {name: admin, containerPort: 6070}
            {{- end }}
          # A restart would lose the usage that Redis lacks, so these two never depend on Redis.
          {{- $isAlive := "httpGet: {path: /healthcheck, port: http}" }}
          {{- if get (include "penstock.givenSettings" . | fromJson) "health.needs_redis" }}
          {{- $isAlive = "tcpSocket: {port: http}" }}
          {{- end }}
          startupProbe:
            {{ $isAlive }}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            {{ $isAlive }}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          # Whole folders: the kubelet never updates a subPath.
          volumeMounts:
            - {name: settings, mountPath: /etc/penstock/settings, readOnly: true}
            {{- if $fromFiles }}
            - {name: policy, mountPath: /etc/penstock/policy, readOnly: true}
            {{- end }}
            {{- range $login, $secret := $logins }}
            {{- if $secret.name }}
            - {name: redis-{{ $login }}, mountPath: /etc/penstock/redis-{{ $login }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
        {{- /* Penstock stays first, since `kubectl exec` and `kubectl logs` take the first container. */}}
        {{- with .Values.extraContainers }}
        {{- include "penstock.extraContainers" (dict "root" $ "containers" .) | nindent 8 }}
        {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}-settings}
        {{- if $fromFiles }}
        - name: policy
          configMap: {name: {{ .Values.policy.existingConfigMap | default (print $name "-policy") | quote }}}
        {{- end }}
        {{- range $login, $secret := $logins }}
        {{- if $secret.name }}
        - name: redis-{{ $login }}
          secret:
            secretName: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: password}]
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
