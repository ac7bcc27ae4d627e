{{- if not .Values.secret.existing }}
{{- /* An upgrade must not change the secret under a running job. */}}
{{- $current := lookup "v1" "Secret" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kvtrain.labels" . | nindent 4 }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $current | quote }}
{{- end }}
