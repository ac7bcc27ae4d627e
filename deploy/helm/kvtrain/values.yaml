image:
  # Built from deploy/Dockerfile, and pushed to a registry of yours.
  repository: kvtrain
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

job:
  # Copies of each partition: 1 or 2.
  replicas: 2
  # The fewest workers with which the job goes on, and the lowest workers.count of an upgrade.
  # With 0, the count at the install.
  minWorkers: 0
  # How often each rank's pod may fail and be replaced. Evictions do not count.
  maxRestarts: 5
  # Seconds that one wait may last. It must cover the replacement of a pod, which Kubernetes may
  # delay by up to 600.
  timeout: 900
  # Seconds that a pod gets after SIGTERM: a worker to leave or save, a server to hand over.
  graceSeconds: 120
  # Seconds that a pod stays on a node that has stopped answering.
  lostNodeSeconds: 60

# Each role also takes env, nodeSelector and tolerations, as a pod does.
scheduler:
  resources:
    requests: {cpu: 250m, memory: 128Mi}

servers:
  # An upgrade may change it, up to maxCount.
  count: 3
  # With 0, the count at the install or 8, whichever is more.
  maxCount: 0
  # More flags for `kvtrain server`, such as --server-memory=8GB.
  args: []
  # A volume for the table rows that do not fit in --server-memory, such as {emptyDir: {sizeLimit: 100Gi}}.
  disk: {}
  # With two replicas: "required" keeps servers on different nodes, and "preferred" only tries to.
  antiAffinity: required
  resources:
    requests: {cpu: "1", memory: 1Gi}

workers:
  # An upgrade may change it, between job.minWorkers and maxCount.
  count: 2
  # With 0, the count at the install. Your script sees this as kv.num_workers.
  maxCount: 0
  # Run as it stands, with no shell and no $(VARIABLE).
  command:
    - kvtrain
    - train
    - --model=mlp
    - --compression=2bit-auto
    - --checkpoint-every=1000
    - --train=/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    - --valid=/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  # For each worker. It also takes the CUDA image, and --device in the command.
  gpus: 0
  resources:
    requests: {cpu: "2", memory: 2Gi}
  # For the data.
  volumes: []
  volumeMounts: []

# Lets Kubernetes replace the pods of a dead node. It needs a Role that lists and patches pods.
reaper:
  enabled: true
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# One JobSet in place of the three Jobs. It needs JobSet's controller, and its counts are fixed.
jobSet:
  enabled: false
  # For Kueue: a LocalQueue and a WorkloadPriorityClass.
  queueName: ""
  priorityClass: ""

# `kvtrain serve` on the job's folder, behind the Service RELEASE-serve.
serving:
  enabled: false
  count: 2
  # More flags, such as --threads=4.
  args: []
  # A Secret with the key "token", which clients must send. By default the chart makes RELEASE-serve.
  tokenSecret: ""
  resources:
    requests: {cpu: "1", memory: 512Mi}

secret:
  # A Secret with the key "secret". By default the chart makes one.
  existing: ""

# The pods' service account, such as one that gives them an AWS role.
serviceAccountName: ""

storage:
  # With s3://BUCKET/PREFIX, the job's folder is PREFIX/RELEASE there, and no volume is made.
  url: ""
  # A Secret whose keys become variables of every pod, such as AWS_ACCESS_KEY_ID or AWS_ENDPOINT_URL.
  envSecret: ""
  # Otherwise the job's folder is /srv/jobs/RELEASE on this volume, which every pod must be able to write.
  existingClaim: ""
  className: ""
  size: 10Gi

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may scrape the metrics, such as
  # - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  metricsFrom: []
  # Those that may send requests to the served model. By default, the pods of the release's namespace.
  requestsFrom:
    - podSelector: {}
