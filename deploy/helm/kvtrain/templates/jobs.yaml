{{- if gt (int .Values.job.replicas) (int .Values.servers.count) }}
{{- fail "job.replicas=2 needs a servers.count of at least 2" }}
{{- end }}
{{- if gt (int .Values.job.minWorkers) (int .Values.workers.count) }}
{{- fail "job.minWorkers cannot be above workers.count" }}
{{- end }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,44}$" .Release.Name) }}
{{- fail "the release's name starts host names, so it must match [a-z][a-z0-9-]{0,44}" }}
{{- end }}
{{- range $role, $own := dict "scheduler" .Values.scheduler "server" .Values.servers "worker" .Values.workers }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- include "kvtrain.labels" $ | nindent 4 }}
spec:
  completionMode: Indexed
  completions: {{ int ($own.count | default 1) }}
  parallelism: {{ int ($own.count | default 1) }}
  backoffLimitPerIndex: {{ int $.Values.job.maxRestarts }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        {{- include "kvtrain.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      {{- if ne $role "worker" }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ include "kvtrain.metricsPort" $ | quote }}
      {{- end }}
    spec:
      restartPolicy: Never
      subdomain: {{ $.Release.Name | quote }}
      terminationGracePeriodSeconds: {{ int $.Values.job.graceSeconds }}
      {{- include "kvtrain.pod" (dict "root" $ "own" $own) | nindent 6 }}
      {{- if and (eq $role "server") (gt (int $.Values.job.replicas) 1) }}
      {{- $labels := set (include "kvtrain.labels" $ | fromYaml) "app.kubernetes.io/component" $role }}
      {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels) }}
      affinity:
        podAntiAffinity:
          {{- if eq $own.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: {{- list $apart | toYaml | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- list (dict "weight" 100 "podAffinityTerm" $apart) | toYaml | nindent 12 }}
          {{- end }}
      {{- end }}
      containers:
        - {{ include "kvtrain.container" (dict "root" $ "role" $role "own" $own) | indent 10 | trim }}
      volumes:
        {{- include "kvtrain.volumes" $ | trim | nindent 8 }}
        - name: secret
          secret:
            secretName: {{ $.Values.secret.existing | default $.Release.Name | quote }}
            defaultMode: 288 # 0440
        {{- if eq $role "worker" }}
        - {name: shared-memory, emptyDir: {medium: Memory}}
        {{- end }}
        {{- with $own.disk }}
        - {{ merge (dict "name" "rows") . | toJson }}
        {{- end }}
        {{- with $own.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
