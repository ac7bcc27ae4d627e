{{- define "kvtrain.labels" -}}
app.kubernetes.io/name: kvtrain
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels of one component's pods. It takes the root context and the component's name. */}}
{{- define "kvtrain.podLabels" -}}
{{ include "kvtrain.labels" .root }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{/* The name of a role's Job. JobSet adds an index to it. */}}
{{- define "kvtrain.jobName" -}}
{{ .root.Release.Name }}-{{ .role }}{{ if .root.Values.jobSet.enabled }}-0{{ end }}
{{- end }}

{{/* The bounds of the counts. Those whose default follows a count keep their value of the install. */}}
{{- define "kvtrain.bounds" -}}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-size" .Release.Name) -}}
minWorkers: {{ int (.Values.job.minWorkers | default (dig "data" "minWorkers" .Values.workers.count $installed)) }}
maxWorkers: {{ int (.Values.workers.maxCount | default (dig "data" "maxWorkers" .Values.workers.count $installed)) }}
maxServers: {{ int (.Values.servers.maxCount | default (dig "data" "maxServers" (max 8 .Values.servers.count) $installed)) }}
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

{{/* What the specs of all pods share. It takes the root context, the role's values and maybe an account. */}}
{{- define "kvtrain.pod" -}}
# As process 1, kvtrain would be spared the signals that it does not handle.
shareProcessNamespace: true
{{- with .account | default .root.Values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
automountServiceAccountToken: {{ not (empty .account) }}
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
tolerations:
  {{- with .own.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- range list "not-ready" "unreachable" }}
  - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: {{ int $.root.Values.job.lostNodeSeconds }}}
  {{- end }}
{{- end }}

{{/* The volumes of all pods that use the job's folder. */}}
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
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
The variables of a container that uses the job's folder. It takes the root context, the role's values
and the chart's own variables. The user's replace those, since a name may not appear twice.
*/}}
{{- define "kvtrain.env" -}}
{{- $given := dict }}
{{- range .own.env }}
{{- $given = set $given .name true }}
{{- end }}
{{- /* The pods' user has no entry in /etc/passwd, and the root is read-only. */}}
{{- $identity := list (dict "name" "HOME" "value" "/tmp") (dict "name" "USER" "value" "kvtrain") -}}
env:
  {{- range concat $identity .defaults }}
  {{- if not (hasKey $given .name) }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with .own.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .root.Values.storage.envSecret }}
envFrom:
  - secretRef: {name: {{ . | quote }}}
{{- end }}
{{- end }}
