{{- if not .Values.secret.existing }}
{{ include "kvtrain.secret" (dict "root" . "name" .Release.Name "key" "secret") }}
{{- end }}
