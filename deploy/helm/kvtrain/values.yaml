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
  # The fewest workers with which the job goes on; 0 for all.
  minWorkers: 0
  # How often each rank's pod may fail and be replaced. Evictions do not count.
  maxRestarts: 5
  # Seconds that one wait may last. It must cover the replacement of a pod.
  timeout: 600
  # Seconds that the workers get to save after SIGTERM.
  graceSeconds: 120

# Each role also takes env, nodeSelector and tolerations, as a pod does.
scheduler:
  resources:
    requests: {cpu: 250m, memory: 128Mi}

servers:
  count: 3
  # More flags for `kvtrain server`, such as --server-memory=8GB.
  args: []
  # A volume for the table rows that do not fit in --server-memory, such as {emptyDir: {sizeLimit: 100Gi}}.
  disk: {}
  # With two replicas: "required" keeps servers on different nodes, and "preferred" only tries to.
  antiAffinity: required
  resources:
    requests: {cpu: "1", memory: 1Gi}

workers:
  count: 2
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
