{{- /*
A drain takes one pod of a role at a time, and never the only server, which has nowhere to hand over to.
These use minAvailable, since maxUnavailable does not work for the pods of a Job.
*/}}
{{- $staying := dict "server" (max 1 (sub .Values.servers.count 1)) "worker" (sub .Values.workers.count 1) }}
{{- if .Values.serving.enabled }}
{{- $staying = set $staying "serve" (max 0 (sub .Values.serving.count 1)) }}
{{- end }}
{{- range $role, $count := $staying }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  labels: {{- include "kvtrain.labels" $ | nindent 4 }}
spec:
  minAvailable: {{ $count }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kvtrain.podLabels" (dict "root" $ "role" $role) | nindent 6 }}
{{- end }}
