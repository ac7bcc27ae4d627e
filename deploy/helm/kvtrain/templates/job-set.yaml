{{- $own := .Values.jobSet }}
{{- if $own.enabled }}
{{- if gt (len .Release.Name) 43 }}
{{- fail "with jobSet.enabled, the release's name may have at most 43 characters" }}
{{- end }}
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: {{ .Release.Name | quote }}
  labels:
    {{- include "kvtrain.labels" . | nindent 4 }}
    {{- with $own.queueName }}
    kueue.x-k8s.io/queue-name: {{ . | quote }}
    {{- end }}
    {{- with $own.priorityClass }}
    kueue.x-k8s.io/priority-class: {{ . | quote }}
    {{- end }}
spec:
  network:
    enableDNSHostnames: true
    publishNotReadyAddresses: true
    subdomain: {{ .Release.Name | quote }}
  replicatedJobs:
    {{- range $role, $values := dict "scheduler" .Values.scheduler "server" .Values.servers "worker" .Values.workers }}
    - name: {{ $role }}
      replicas: 1
      template:
        spec: {{- include "kvtrain.jobSpec" (dict "root" $ "role" $role "own" $values) | nindent 10 }}
    {{- end }}
{{- else if or $own.queueName $own.priorityClass }}
{{- fail "jobSet.queueName and jobSet.priorityClass need jobSet.enabled" }}
{{- end }}
