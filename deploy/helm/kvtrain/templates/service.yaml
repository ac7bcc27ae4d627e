{{- /* JobSet makes such a Service itself. */}}
{{- if not .Values.jobSet.enabled }}
# Gives each pod a name, by which the others find the scheduler wherever it is started again.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvtrain.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "kvtrain.labels" . | nindent 4 }}
  ports:
    - {name: kvtrain, port: {{ include "kvtrain.port" . }}}
{{- end }}
