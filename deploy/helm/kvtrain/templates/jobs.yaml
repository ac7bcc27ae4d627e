{{- if not (regexMatch "^[a-z][a-z0-9-]{0,44}$" .Release.Name) }}
{{- fail "the release's name starts host names, so it must match [a-z][a-z0-9-]{0,44}" }}
{{- end }}
{{- if not .Values.jobSet.enabled }}
{{- range $role, $own := dict "scheduler" .Values.scheduler "server" .Values.servers "worker" .Values.workers }}
{{- $context := dict "root" $ "role" $role "own" $own }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "kvtrain.jobName" $context }}
  labels: {{- include "kvtrain.labels" $ | nindent 4 }}
spec: {{- include "kvtrain.jobSpec" $context | nindent 2 }}
{{- end }}
{{- end }}
