{{- $workers := int .Values.workers.count }}
{{- $servers := int .Values.servers.count }}
{{- $bounds := include "kvtrain.bounds" . | fromYaml }}
{{- if gt (int .Values.job.replicas) $servers }}
{{- fail "job.replicas=2 needs a servers.count of at least 2" }}
{{- end }}
{{- if gt $servers (int $bounds.maxServers) }}
{{- fail (printf "servers.count cannot be above servers.maxCount (%v), which is fixed at the install" $bounds.maxServers) }}
{{- end }}
{{- if or (lt $workers (int $bounds.minWorkers)) (gt $workers (int $bounds.maxWorkers)) }}
{{- fail (printf "workers.count must be between job.minWorkers (%v) and workers.maxCount (%v), which are fixed at the install" $bounds.minWorkers $bounds.maxWorkers) }}
{{- end }}
# A pod reads the counts when it starts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-size
  labels: {{- include "kvtrain.labels" . | nindent 4 }}
data:
  workers: "{{ $workers }}"
  servers: "{{ $servers }}"
  minWorkers: "{{ $bounds.minWorkers }}"
  maxWorkers: "{{ $bounds.maxWorkers }}"
  maxServers: "{{ $bounds.maxServers }}"
