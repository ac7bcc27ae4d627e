{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvtrain.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "kvtrain.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "kvtrain.labels" . | nindent 14 }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: metrics}]
    {{- end }}
    {{- if and .Values.serving.enabled .Values.networkPolicy.requestsFrom }}
    - from: {{- toYaml .Values.networkPolicy.requestsFrom | nindent 8 }}
      ports: [{port: http}]
    {{- end }}
{{- end }}
