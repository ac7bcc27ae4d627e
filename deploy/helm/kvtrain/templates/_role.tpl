{{/*
The Job of the scheduler, the servers or the workers. Each of these templates takes the root context,
the role's name and its values. A Job's pod template cannot change, so no count may appear in one.
*/}}

{{- define "kvtrain.jobSpec" -}}
{{- $root := .root }}
{{- $job := $root.Values.job }}
{{- $bounds := include "kvtrain.bounds" $root | fromYaml -}}
completionMode: Indexed
completions: {{ int (.own.count | default 1) }}
parallelism: {{ int (.own.count | default 1) }}
backoffLimitPerIndex: {{ int $job.maxRestarts }}
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # SIGTERM, to this pod or to all workers.
    - action: Ignore
      onExitCodes: {operator: In, values: [143]}
    # Wrong usage or bad input.
    - action: FailJob
      onExitCodes: {operator: In, values: [2]}
template:
  metadata:
    labels: {{- include "kvtrain.podLabels" . | nindent 6 }}
    annotations:
      # A running scheduler keeps its bounds, so every Job must refuse a change of them.
      kvtrain/bounds: {{ $bounds.minWorkers }} to {{ $bounds.maxWorkers }} workers, up to {{ $bounds.maxServers }} servers
      {{- if ne .role "worker" }}
      prometheus.io/scrape: "true"
      prometheus.io/port: {{ include "kvtrain.metricsPort" . | quote }}
      {{- end }}
  spec:
    restartPolicy: Never
    subdomain: {{ $root.Release.Name | quote }}
    terminationGracePeriodSeconds: {{ int $job.graceSeconds }}
    {{- include "kvtrain.pod" . | nindent 4 }}
    {{- if and (eq .role "server") (gt (int $job.replicas) 1) }}
    {{- $labels := include "kvtrain.podLabels" . | fromYaml }}
    {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $labels) }}
    affinity:
      podAntiAffinity:
        {{- if eq .own.antiAffinity "required" }}
        requiredDuringSchedulingIgnoredDuringExecution: {{- list $apart | toYaml | nindent 10 }}
        {{- else }}
        preferredDuringSchedulingIgnoredDuringExecution:
          {{- list (dict "weight" 100 "podAffinityTerm" $apart) | toYaml | nindent 10 }}
        {{- end }}
    {{- end }}
    containers:
      - {{ include "kvtrain.container" . | indent 8 | trim }}
    volumes:
      {{- include "kvtrain.volumes" $root | trim | nindent 6 }}
      - name: secret
        secret:
          secretName: {{ $root.Values.secret.existing | default $root.Release.Name | quote }}
          defaultMode: 288 # 0440
      {{- if eq .role "worker" }}
      - {name: shared-memory, emptyDir: {medium: Memory}}
      {{- end }}
      {{- with .own.disk }}
      - {{ merge (dict "name" "rows") . | toJson }}
      {{- end }}
      {{- with .own.volumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}

{{- define "kvtrain.container" -}}
{{- $values := .root.Values }}
{{- $job := $values.job -}}
name: {{ .role }}
{{ include "kvtrain.commonContainer" .root }}
command:
{{- if eq .role "worker" }}
  {{- include "kvtrain.literal" .own.command | trim | nindent 2 }}
{{- else }}
  - kvtrain
  - {{ .role }}
  - --bind=$(POD_IP)
  - --port={{ include "kvtrain.port" . }}
  - --metrics-port={{ include "kvtrain.metricsPort" . }}
  - --grace={{ int $job.graceSeconds }}
  - --stop-with-workers
  {{- if .own.disk }}
  - --server-disk=/srv/rows
  {{- end }}
  {{- if eq .role "scheduler" }}
  {{- $bounds := include "kvtrain.bounds" .root | fromYaml }}
  - --replicas={{ int $job.replicas }}
  - --min-workers={{ $bounds.minWorkers }}
  {{- if lt (int $bounds.minWorkers) (int $bounds.maxWorkers) }}
  - --max-workers={{ $bounds.maxWorkers }}
  {{- end }}
  - --max-servers={{ $bounds.maxServers }}
  {{- /* Evicted pods come back even where failed ones do not. */}}
  - --max-restarts={{ max 1 $job.maxRestarts }}
  - --take-over
  {{- else if .own.args }}
  {{- include "kvtrain.literal" .own.args | trim | nindent 2 }}
  {{- end }}
ports:
  - {name: kvtrain, containerPort: {{ include "kvtrain.port" . }}, protocol: TCP}
  - {name: metrics, containerPort: {{ include "kvtrain.metricsPort" . }}, protocol: TCP}
readinessProbe:
  {{- if eq .role "server" }}
  httpGet: {path: /ready, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  {{- else }}
  tcpSocket: {port: kvtrain}
  {{- end }}
livenessProbe:
  httpGet: {path: /metrics, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
{{ include "kvtrain.env" (merge (dict "defaults" (include "kvtrain.roleVariables" . | fromYamlArray)) .) }}
{{- $resources := deepCopy (.own.resources | default dict) }}
{{- with .own.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" (int .))) }}
{{- end }}
resources: {{- toYaml $resources | nindent 2 }}
volumeMounts:
  {{- if not $values.storage.url }}
  - {name: jobs, mountPath: /srv/jobs}
  {{- end }}
  - {name: secret, mountPath: /srv/kvtrain, readOnly: true}
  - {name: scratch, mountPath: /tmp}
  {{- if eq .role "worker" }}
  # PyTorch's data loaders need more than a container's usual 64 MB.
  - {name: shared-memory, mountPath: /dev/shm}
  {{- end }}
  {{- if .own.disk }}
  - {name: rows, mountPath: /srv/rows}
  {{- end }}
  {{- with .own.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The name of a role's pod of rank 0. */}}
{{- define "kvtrain.firstHost" -}}
{{ include "kvtrain.jobName" . }}-0.{{ .root.Release.Name }}
{{- end }}

{{- define "kvtrain.roleVariables" -}}
{{- $root := .root }}
{{- $size := printf "%s-size" $root.Release.Name }}
{{- $index := dict "fieldRef" (dict "fieldPath" "metadata.annotations['batch.kubernetes.io/job-completion-index']") | toJson -}}
- {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
- {name: KVTRAIN_RANK, valueFrom: {{ $index }}}
- {name: KVTRAIN_SCHEDULER, value: "{{ include "kvtrain.firstHost" (dict "root" $root "role" "scheduler") }}:{{ include "kvtrain.port" . }}"}
- {name: KVTRAIN_NUM_WORKERS, valueFrom: {configMapKeyRef: {name: {{ $size }}, key: workers}}}
- {name: KVTRAIN_NUM_SERVERS, valueFrom: {configMapKeyRef: {name: {{ $size }}, key: servers}}}
- {name: KVTRAIN_TIMEOUT, value: "{{ int $root.Values.job.timeout }}"}
- {name: KVTRAIN_JOB_DIR, value: {{ include "kvtrain.jobDir" $root | replace "$" "$$" | toJson }}}
- {name: KVTRAIN_SECRET_FILE, value: /srv/kvtrain/secret}
{{- if eq .role "scheduler" }}
# New pods need not wait until the locks of those that they replace have lapsed.
- {name: KVTRAIN_JOB_ID, value: "1"}
{{- end }}
{{- if eq .role "worker" }}
# A pod cannot tell whether the whole job has been started again.
- {name: KVTRAIN_RESUME, value: "1"}
- {name: RANK, valueFrom: {{ $index }}}
- {name: WORLD_SIZE, valueFrom: {configMapKeyRef: {name: {{ $size }}, key: workers}}}
- {name: LOCAL_RANK, value: "0"}
- {name: LOCAL_WORLD_SIZE, value: "1"}
- {name: MASTER_ADDR, value: {{ include "kvtrain.firstHost" . | quote }}}
- {name: MASTER_PORT, value: "29500"}
{{- /* A pod sees all of its node's cores. Without a request, the limit is the node's size. */}}
{{- $share := ternary "limits.cpu" "requests.cpu" (empty (dig "requests" "cpu" "" (.own.resources | default dict))) }}
- {name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: {{ $share }}, divisor: "1"}}}
{{- end }}
{{- end }}
