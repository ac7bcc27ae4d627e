{{- define "kvtrain.labels" -}}
app.kubernetes.io/name: kvtrain
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A list of words in which Kubernetes expands nothing. */}}
{{- define "kvtrain.literal" -}}
{{- range . }}
- {{ . | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{/* The ports are the same in every pod, since each has an address of its own. */}}
{{- define "kvtrain.port" }}9091{{ end }}
{{- define "kvtrain.metricsPort" }}9092{{ end }}

{{- define "kvtrain.jobDir" -}}
{{ .Values.storage.url | default "/srv/jobs" | trimSuffix "/" }}/{{ .Release.Name }}
{{- end }}

{{/* A Secret with one random value, which an upgrade keeps. It takes the root context, a name and a key. */}}
{{- define "kvtrain.secret" -}}
{{- $current := lookup "v1" "Secret" .root.Release.Namespace .name -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name | quote }}
  labels: {{- include "kvtrain.labels" .root | nindent 4 }}
data:
  {{ .key }}: {{ dig "data" .key (randAlphaNum 48 | b64enc) $current | quote }}
{{- end }}

{{/* What the specs of all pods share. It takes the root context and the role's values. */}}
{{- define "kvtrain.pod" -}}
# As process 1, kvtrain would be spared the signals that it does not handle.
shareProcessNamespace: true
{{- with .root.Values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .own.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .own.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The volumes that all pods have. */}}
{{- define "kvtrain.volumes" -}}
{{- if not .Values.storage.url }}
- name: jobs
  persistentVolumeClaim:
    claimName: {{ .Values.storage.existingClaim | default .Release.Name | quote }}
{{- end }}
- {name: scratch, emptyDir: {}}
{{- end }}

{{/* What all containers share. */}}
{{- define "kvtrain.commonContainer" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
{{- with .Values.storage.envSecret }}
envFrom:
  - secretRef: {name: {{ . | quote }}}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* A role's container. It takes the root context, the role's name and its values. */}}
{{- define "kvtrain.container" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $job := $values.job -}}
name: {{ .role }}
{{ include "kvtrain.commonContainer" $root }}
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
  {{- if .own.disk }}
  - --server-disk=/srv/rows
  {{- end }}
  {{- if eq .role "scheduler" }}
  - --replicas={{ int $job.replicas }}
  - --min-workers={{ int ($job.minWorkers | default $values.workers.count) }}
  - --max-restarts={{ int $job.maxRestarts }}
  {{- else if .own.args }}
  {{- include "kvtrain.literal" .own.args | trim | nindent 2 }}
  {{- end }}
ports:
  - {name: kvtrain, containerPort: {{ include "kvtrain.port" . }}}
  - {name: metrics, containerPort: {{ include "kvtrain.metricsPort" . }}}
readinessProbe:
  tcpSocket: {port: kvtrain}
livenessProbe:
  httpGet: {path: /metrics, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - name: KVTRAIN_RANK
    valueFrom:
      fieldRef:
        fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
  - {name: KVTRAIN_SCHEDULER, value: "{{ $root.Release.Name }}-scheduler-0.{{ $root.Release.Name }}:{{ include "kvtrain.port" . }}"}
  - {name: KVTRAIN_NUM_WORKERS, value: "{{ int $values.workers.count }}"}
  - {name: KVTRAIN_NUM_SERVERS, value: "{{ int $values.servers.count }}"}
  - {name: KVTRAIN_TIMEOUT, value: "{{ int $job.timeout }}"}
  - {name: KVTRAIN_JOB_DIR, value: {{ include "kvtrain.jobDir" $root | replace "$" "$$" | toJson }}}
  - {name: KVTRAIN_SECRET_FILE, value: /srv/kvtrain/secret}
  {{- if eq .role "scheduler" }}
  # New pods need not wait until the locks of those that they replace have lapsed.
  - {name: KVTRAIN_JOB_ID, value: "1"}
  {{- end }}
  {{- if eq .role "worker" }}
  # A pod cannot tell whether the whole job has been started again.
  - {name: KVTRAIN_RESUME, value: "1"}
  {{- end }}
  {{- with .own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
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
