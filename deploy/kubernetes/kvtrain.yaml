# Rendered from the Helm chart by render.sh. Set the image and the workers' command, and then:
#   openssl rand -hex 32 | kubectl create secret generic kvtrain --from-file=secret=/dev/stdin
#   kubectl apply -f kvtrain.yaml
---
# Source: kvtrain/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "kvtrain"
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: kvtrain
      app.kubernetes.io/instance: "kvtrain"
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: kvtrain
              app.kubernetes.io/instance: "kvtrain"
---
# Source: kvtrain/templates/volume.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: "kvtrain"
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
  annotations:
    # The model outlives the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: "10Gi"
---
# Source: kvtrain/templates/service.yaml
# Gives each pod a name, by which the others find the scheduler wherever it is started again.
apiVersion: v1
kind: Service
metadata:
  name: "kvtrain"
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
  ports:
    - {name: kvtrain, port: 9091}
---
# Source: kvtrain/templates/jobs.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: kvtrain-scheduler
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  backoffLimitPerIndex: 5
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kvtrain
        app.kubernetes.io/instance: "kvtrain"
        app.kubernetes.io/component: scheduler
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9092"
    spec:
      restartPolicy: Never
      subdomain: "kvtrain"
      terminationGracePeriodSeconds: 120
      # As process 1, kvtrain would be spared the signals that it does not handle.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: "kvtrain:0.1.0"
          imagePullPolicy: "IfNotPresent"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - kvtrain
            - scheduler
            - --bind=$(POD_IP)
            - --port=9091
            - --metrics-port=9092
            - --grace=120
            - --replicas=2
            - --min-workers=2
            - --max-restarts=5
          ports:
            - {name: kvtrain, containerPort: 9091}
            - {name: metrics, containerPort: 9092}
          readinessProbe:
            tcpSocket: {port: kvtrain}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: KVTRAIN_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: KVTRAIN_SCHEDULER, value: "kvtrain-scheduler-0.kvtrain:9091"}
            - {name: KVTRAIN_NUM_WORKERS, value: "2"}
            - {name: KVTRAIN_NUM_SERVERS, value: "3"}
            - {name: KVTRAIN_TIMEOUT, value: "600"}
            - {name: KVTRAIN_JOB_DIR, value: "/srv/jobs/kvtrain"}
            - {name: KVTRAIN_SECRET_FILE, value: /srv/kvtrain/secret}
            # New pods need not wait until the locks of those that they replace have lapsed.
            - {name: KVTRAIN_JOB_ID, value: "1"}
          resources:
            requests:
              cpu: 250m
              memory: 128Mi
          volumeMounts:
            - {name: jobs, mountPath: /srv/jobs}
            - {name: secret, mountPath: /srv/kvtrain, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: jobs
          persistentVolumeClaim:
            claimName: "kvtrain"
        - {name: scratch, emptyDir: {}}
        - name: secret
          secret:
            secretName: "kvtrain"
            defaultMode: 288 # 0440
---
# Source: kvtrain/templates/jobs.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: kvtrain-server
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimitPerIndex: 5
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kvtrain
        app.kubernetes.io/instance: "kvtrain"
        app.kubernetes.io/component: server
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9092"
    spec:
      restartPolicy: Never
      subdomain: "kvtrain"
      terminationGracePeriodSeconds: 120
      # As process 1, kvtrain would be spared the signals that it does not handle.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector:
                matchLabels:
                  app.kubernetes.io/component: server
                  app.kubernetes.io/instance: kvtrain
                  app.kubernetes.io/name: kvtrain
              topologyKey: kubernetes.io/hostname
      containers:
        - name: server
          image: "kvtrain:0.1.0"
          imagePullPolicy: "IfNotPresent"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - kvtrain
            - server
            - --bind=$(POD_IP)
            - --port=9091
            - --metrics-port=9092
            - --grace=120
          ports:
            - {name: kvtrain, containerPort: 9091}
            - {name: metrics, containerPort: 9092}
          readinessProbe:
            tcpSocket: {port: kvtrain}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: KVTRAIN_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: KVTRAIN_SCHEDULER, value: "kvtrain-scheduler-0.kvtrain:9091"}
            - {name: KVTRAIN_NUM_WORKERS, value: "2"}
            - {name: KVTRAIN_NUM_SERVERS, value: "3"}
            - {name: KVTRAIN_TIMEOUT, value: "600"}
            - {name: KVTRAIN_JOB_DIR, value: "/srv/jobs/kvtrain"}
            - {name: KVTRAIN_SECRET_FILE, value: /srv/kvtrain/secret}
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
          volumeMounts:
            - {name: jobs, mountPath: /srv/jobs}
            - {name: secret, mountPath: /srv/kvtrain, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: jobs
          persistentVolumeClaim:
            claimName: "kvtrain"
        - {name: scratch, emptyDir: {}}
        - name: secret
          secret:
            secretName: "kvtrain"
            defaultMode: 288 # 0440
---
# Source: kvtrain/templates/jobs.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: kvtrain-worker
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 5
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Wrong usage or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kvtrain
        app.kubernetes.io/instance: "kvtrain"
        app.kubernetes.io/component: worker
    spec:
      restartPolicy: Never
      subdomain: "kvtrain"
      terminationGracePeriodSeconds: 120
      # As process 1, kvtrain would be spared the signals that it does not handle.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: "kvtrain:0.1.0"
          imagePullPolicy: "IfNotPresent"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - "kvtrain"
            - "train"
            - "--model=mlp"
            - "--compression=2bit-auto"
            - "--checkpoint-every=1000"
            - "--train=/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz"
            - "--valid=/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: KVTRAIN_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: KVTRAIN_SCHEDULER, value: "kvtrain-scheduler-0.kvtrain:9091"}
            - {name: KVTRAIN_NUM_WORKERS, value: "2"}
            - {name: KVTRAIN_NUM_SERVERS, value: "3"}
            - {name: KVTRAIN_TIMEOUT, value: "600"}
            - {name: KVTRAIN_JOB_DIR, value: "/srv/jobs/kvtrain"}
            - {name: KVTRAIN_SECRET_FILE, value: /srv/kvtrain/secret}
            # A pod cannot tell whether the whole job has been started again.
            - {name: KVTRAIN_RESUME, value: "1"}
          resources:
            requests:
              cpu: "2"
              memory: 2Gi
          volumeMounts:
            - {name: jobs, mountPath: /srv/jobs}
            - {name: secret, mountPath: /srv/kvtrain, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            # PyTorch's data loaders need more than a container's usual 64 MB.
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: jobs
          persistentVolumeClaim:
            claimName: "kvtrain"
        - {name: scratch, emptyDir: {}}
        - name: secret
          secret:
            secretName: "kvtrain"
            defaultMode: 288 # 0440
        - {name: shared-memory, emptyDir: {medium: Memory}}
