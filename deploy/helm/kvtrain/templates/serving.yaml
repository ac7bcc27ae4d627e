{{- if .Values.serving.enabled }}
{{- $own := .Values.serving }}
{{- $name := printf "%s-serve" .Release.Name }}
{{- $labels := include "kvtrain.podLabels" (dict "root" . "role" "serve") | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ int $own.count }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ include "kvtrain.metricsPort" . | quote }}
    spec:
      {{- include "kvtrain.pod" (dict "root" . "own" $own) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $labels | nindent 14 }}
      containers:
        - name: serve
          {{- include "kvtrain.commonContainer" . | nindent 10 }}
          command:
            - kvtrain
            - serve
            - {{ printf "--job-dir=%s" (include "kvtrain.jobDir" .) | replace "$" "$$" | toJson }}
            - --host=0.0.0.0
            - --port=8000
            - --metrics-port={{ include "kvtrain.metricsPort" . }}
            - --token-file=/srv/kvtrain/token
            {{- with $own.args }}
            {{- include "kvtrain.literal" . | trim | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: {{ include "kvtrain.metricsPort" . }}}
          # It is ready once the job has a first model.
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Requests still arrive for a moment after a pod has left the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- include "kvtrain.env" (dict "root" . "own" $own "defaults" list) | nindent 10 }}
          resources: {{- toYaml ($own.resources | default dict) | nindent 12 }}
          volumeMounts:
            {{- if not .Values.storage.url }}
            - {name: jobs, mountPath: /srv/jobs, readOnly: true}
            {{- end }}
            - {name: token, mountPath: /srv/kvtrain, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        {{- include "kvtrain.volumes" . | trim | nindent 8 }}
        - name: token
          secret:
            secretName: {{ $own.tokenSecret | default $name | quote }}
            defaultMode: 288 # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $labels | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- if not $own.tokenSecret }}
---
{{ include "kvtrain.secret" (dict "root" . "name" $name "key" "token") }}
{{- end }}
{{- end }}
