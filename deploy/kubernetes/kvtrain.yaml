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
# Source: kvtrain/templates/disruption-budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kvtrain-server
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  minAvailable: 2
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kvtrain
      app.kubernetes.io/instance: "kvtrain"
      app.kubernetes.io/component: server
---
# Source: kvtrain/templates/disruption-budgets.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kvtrain-worker
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kvtrain
      app.kubernetes.io/instance: "kvtrain"
      app.kubernetes.io/component: worker
---
# Source: kvtrain/templates/reaper.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kvtrain-reaper
  labels:
    app.kubernetes.io/component: reaper
    app.kubernetes.io/instance: kvtrain
    app.kubernetes.io/name: kvtrain
---
# Source: kvtrain/templates/reaper.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: kvtrain-reaper
  labels:
    app.kubernetes.io/component: reaper
    app.kubernetes.io/instance: kvtrain
    app.kubernetes.io/name: kvtrain
data:
  reaper.py: |
    """Detaches a release's pods from their Jobs once their node has failed to end them in time.
    A Job with a podFailurePolicy replaces a deleted pod only after its node has reported the end, which
    a dead node never does. The detached pod stays deleted, so a node that returns still kills it.
    """
    import http.client
    import json
    import os
    import ssl
    import sys
    import time
    from datetime import datetime, timedelta
    from email.utils import parsedate_to_datetime
    from pathlib import Path
    from typing import Any
    from urllib.parse import urlencode
    ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    # A live node needs a moment to report a pod that it has killed.
    MARGIN = timedelta(seconds=5)
    POLL_SECONDS = 3
    # A Job lets go of a pod that has lost its labels. So does the Service, whose name for the pod then
    # leads only to its successor.
    DETACH = {"metadata": {"labels": None}}
    def call(method: str, suffix: str, body: Any = None) -> tuple[Any, datetime]:
        """Returns the answer about the namespace's pods, and the API server's time."""
        server = http.client.HTTPSConnection(
            os.environ["KUBERNETES_SERVICE_HOST"],
            int(os.environ["KUBERNETES_SERVICE_PORT"]),
            timeout=30,
            context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"),
        )
        # The token is read each time, since the node renews it.
        headers = {
            "Authorization": "Bearer " + (ACCOUNT / "token").read_text(),
            "Content-Type": "application/merge-patch+json",
        }
        path = f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/pods{suffix}"
        try:
            server.request(method, path, body and json.dumps(body), headers)
            reply = server.getresponse()
            if reply.status != 200:
                raise OSError(f"{method} {path}: {reply.status} {reply.read().decode()}")
            return json.load(reply), parsedate_to_datetime(reply.headers["Date"])
        finally:
            server.close()
    def detach_overdue_pods(release: str) -> None:
        query = {
            "labelSelector": f"app.kubernetes.io/name=kvtrain,app.kubernetes.io/instance={release},"
            "batch.kubernetes.io/job-name",
            "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
        }
        pods, now = call("GET", "?" + urlencode(query))
        for pod in pods["items"]:
            # This is the end of the pod's grace period.
            due = pod["metadata"].get("deletionTimestamp")
            if due and now > datetime.strptime(due, "%Y-%m-%dT%H:%M:%S%z") + MARGIN:
                name = pod["metadata"]["name"]
                call("PATCH", "/" + name, DETACH)
                print(f"detached {name}, which node {pod['spec'].get('nodeName')} has not ended")
    if __name__ == "__main__":
        while True:
            try:
                detach_overdue_pods(sys.argv[1])
            except (OSError, http.client.HTTPException) as error:
                print(error)
            sys.stdout.flush()
            time.sleep(POLL_SECONDS)
---
# Source: kvtrain/templates/size.yaml
# A pod reads the counts when it starts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kvtrain-size
  labels:
    app.kubernetes.io/name: kvtrain
    app.kubernetes.io/instance: "kvtrain"
data:
  workers: "2"
  servers: "3"
  minWorkers: "2"
  maxWorkers: "2"
  maxServers: "8"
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
# Source: kvtrain/templates/reaper.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kvtrain-reaper
  labels:
    app.kubernetes.io/component: reaper
    app.kubernetes.io/instance: kvtrain
    app.kubernetes.io/name: kvtrain
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
# Source: kvtrain/templates/reaper.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kvtrain-reaper
  labels:
    app.kubernetes.io/component: reaper
    app.kubernetes.io/instance: kvtrain
    app.kubernetes.io/name: kvtrain
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kvtrain-reaper}
subjects:
  - {kind: ServiceAccount, name: kvtrain-reaper}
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
# Source: kvtrain/templates/reaper.yaml
# Unlike a Job, a Deployment replaces its own pod on a dead node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kvtrain-reaper
  labels:
    app.kubernetes.io/component: reaper
    app.kubernetes.io/instance: kvtrain
    app.kubernetes.io/name: kvtrain
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: reaper
      app.kubernetes.io/instance: kvtrain
      app.kubernetes.io/name: kvtrain
  template:
    metadata:
      labels:
        app.kubernetes.io/component: reaper
        app.kubernetes.io/instance: kvtrain
        app.kubernetes.io/name: kvtrain
    spec:
      # As process 1, kvtrain would be spared the signals that it does not handle.
      shareProcessNamespace: true
      serviceAccountName: "kvtrain-reaper"
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      containers:
        - name: reaper
          image: "kvtrain:0.1.0"
          imagePullPolicy: "IfNotPresent"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          command: [python3, /srv/kvtrain/reaper.py, "kvtrain"]
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - {name: script, mountPath: /srv/kvtrain, readOnly: true}
      volumes:
        - {name: script, configMap: {name: kvtrain-reaper}}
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
      # SIGTERM, to this pod or to all workers.
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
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
        # A running scheduler keeps its bounds, so every Job must refuse a change of them.
        kvtrain/bounds: 2 to 2 workers, up to 8 servers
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
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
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
            - --stop-with-workers
            - --replicas=2
            - --min-workers=2
            - --max-servers=8
            - --max-restarts=5
            - --take-over
          ports:
            - {name: kvtrain, containerPort: 9091, protocol: TCP}
            - {name: metrics, containerPort: 9092, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: kvtrain}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          env:
            - {"name":"HOME","value":"/tmp"}
            - {"name":"USER","value":"kvtrain"}
            - {"name":"POD_IP","valueFrom":{"fieldRef":{"fieldPath":"status.podIP"}}}
            - {"name":"KVTRAIN_RANK","valueFrom":{"fieldRef":{"fieldPath":"metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}
            - {"name":"KVTRAIN_SCHEDULER","value":"kvtrain-scheduler-0.kvtrain:9091"}
            - {"name":"KVTRAIN_NUM_WORKERS","valueFrom":{"configMapKeyRef":{"key":"workers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_NUM_SERVERS","valueFrom":{"configMapKeyRef":{"key":"servers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_TIMEOUT","value":"900"}
            - {"name":"KVTRAIN_JOB_DIR","value":"/srv/jobs/kvtrain"}
            - {"name":"KVTRAIN_SECRET_FILE","value":"/srv/kvtrain/secret"}
            - {"name":"KVTRAIN_JOB_ID","value":"1"}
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
      # SIGTERM, to this pod or to all workers.
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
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
        # A running scheduler keeps its bounds, so every Job must refuse a change of them.
        kvtrain/bounds: 2 to 2 workers, up to 8 servers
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
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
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
            - --stop-with-workers
          ports:
            - {name: kvtrain, containerPort: 9091, protocol: TCP}
            - {name: metrics, containerPort: 9092, protocol: TCP}
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          env:
            - {"name":"HOME","value":"/tmp"}
            - {"name":"USER","value":"kvtrain"}
            - {"name":"POD_IP","valueFrom":{"fieldRef":{"fieldPath":"status.podIP"}}}
            - {"name":"KVTRAIN_RANK","valueFrom":{"fieldRef":{"fieldPath":"metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}
            - {"name":"KVTRAIN_SCHEDULER","value":"kvtrain-scheduler-0.kvtrain:9091"}
            - {"name":"KVTRAIN_NUM_WORKERS","valueFrom":{"configMapKeyRef":{"key":"workers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_NUM_SERVERS","valueFrom":{"configMapKeyRef":{"key":"servers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_TIMEOUT","value":"900"}
            - {"name":"KVTRAIN_JOB_DIR","value":"/srv/jobs/kvtrain"}
            - {"name":"KVTRAIN_SECRET_FILE","value":"/srv/kvtrain/secret"}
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
      # SIGTERM, to this pod or to all workers.
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
      # Wrong usage or bad input.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kvtrain
        app.kubernetes.io/instance: "kvtrain"
        app.kubernetes.io/component: worker
      annotations:
        # A running scheduler keeps its bounds, so every Job must refuse a change of them.
        kvtrain/bounds: 2 to 2 workers, up to 8 servers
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
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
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
            - {"name":"HOME","value":"/tmp"}
            - {"name":"USER","value":"kvtrain"}
            - {"name":"POD_IP","valueFrom":{"fieldRef":{"fieldPath":"status.podIP"}}}
            - {"name":"KVTRAIN_RANK","valueFrom":{"fieldRef":{"fieldPath":"metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}
            - {"name":"KVTRAIN_SCHEDULER","value":"kvtrain-scheduler-0.kvtrain:9091"}
            - {"name":"KVTRAIN_NUM_WORKERS","valueFrom":{"configMapKeyRef":{"key":"workers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_NUM_SERVERS","valueFrom":{"configMapKeyRef":{"key":"servers","name":"kvtrain-size"}}}
            - {"name":"KVTRAIN_TIMEOUT","value":"900"}
            - {"name":"KVTRAIN_JOB_DIR","value":"/srv/jobs/kvtrain"}
            - {"name":"KVTRAIN_SECRET_FILE","value":"/srv/kvtrain/secret"}
            - {"name":"KVTRAIN_RESUME","value":"1"}
            - {"name":"RANK","valueFrom":{"fieldRef":{"fieldPath":"metadata.annotations['batch.kubernetes.io/job-completion-index']"}}}
            - {"name":"WORLD_SIZE","valueFrom":{"configMapKeyRef":{"key":"workers","name":"kvtrain-size"}}}
            - {"name":"LOCAL_RANK","value":"0"}
            - {"name":"LOCAL_WORLD_SIZE","value":"1"}
            - {"name":"MASTER_ADDR","value":"kvtrain-worker-0.kvtrain"}
            - {"name":"MASTER_PORT","value":"29500"}
            - {"name":"OMP_NUM_THREADS","valueFrom":{"resourceFieldRef":{"divisor":"1","resource":"requests.cpu"}}}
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
