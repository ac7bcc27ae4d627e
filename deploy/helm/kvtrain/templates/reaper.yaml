{{- if .Values.reaper.enabled }}
{{- $name := printf "%s-reaper" .Release.Name }}
{{- $labels := include "kvtrain.podLabels" (dict "root" . "role" "reaper") | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
data:
  reaper.py: | {{- .Files.Get "files/reaper.py" | trim | nindent 4 }}
---
# Unlike a Job, a Deployment replaces its own pod on a dead node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      {{- /* Where the scheduler may run, it may too. */}}
      {{- $own := merge (dict) .Values.reaper (pick .Values.scheduler "nodeSelector" "tolerations" | deepCopy) }}
      {{- include "kvtrain.pod" (dict "root" . "own" $own "account" $name) | nindent 6 }}
      containers:
        - name: reaper
          {{- include "kvtrain.commonContainer" . | nindent 10 }}
          command: [python3, /srv/kvtrain/reaper.py, {{ .Release.Name | quote }}]
          resources: {{- toYaml ($own.resources | default dict) | nindent 12 }}
          volumeMounts:
            - {name: script, mountPath: /srv/kvtrain, readOnly: true}
      volumes:
        - {name: script, configMap: {name: {{ $name }}}}
{{- end }}
