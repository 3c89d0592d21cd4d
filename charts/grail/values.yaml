# Start from values-cpu.yaml or values-a100.yaml. docs/how-to/deploy-on-kubernetes.md is the guide.

image:
  repository: ""  # required: what you gave `make image` as IMAGE
  tag: ""  # empty: the chart's appVersion, then -cpu
  cudaTag: ""  # for training on GPUs. Empty: the chart's appVersion, then -cuda
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

auth:
  # A Secret with the keys token, kafka-password (for the trial broker) and vllm-key (for the chart's vLLM).
  # Add people-key, of 32 random characters or more, by which a model knows the people that it was fitted to.
  # Empty: the chart makes one. Name your own under `helm template` or Argo CD, which would make a new one each time.
  existingSecret: ""
  requireToken: true
  namedTokensSecret: ""  # a Secret whose key tokens has lines of NAME RIGHT TOKEN. A change to it needs no restart.
  tls:
    existingSecret: ""  # with tls.crt, tls.key and ca.crt, for *.NAMESPACE.svc and localhost. Empty: no TLS
    mutual: false

serviceAccount:
  annotations: {}  # for the pods that use the store, such as eks.amazonaws.com/role-arn

store:
  type: claim  # or s3
  claim:
    existingClaim: ""  # empty: the chart makes one, which outlives the release
    storageClass: ""  # must offer ReadWriteMany, unless singleNode is set
    size: 20Gi
    singleNode: false  # ask for ReadWriteOnce, and keep every pod that uses it on one node
  s3:
    bucket: ""
    prefix: grail
    endpoint: ""  # empty: AWS
    region: ""
    existingSecret: ""  # with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Empty: the service account's role

# For the claims of the store, the model cache and the adapters, where their storage ignores fsGroup, as NFS does.
sharedVolumes:
  groups: []  # ids of groups that may write to them, which every pod then joins
  chown: false  # a Job gives them to user 10001. It runs as root, so the namespace must allow the baseline standard.

kafka:
  type: trial  # one broker; or strimzi, or external
  prefix: grail  # of topics and consumer groups
  partitions: 12  # the most workers that can be busy. It counts only when the topics are created.
  trial:
    image: apache/kafka:4.3.1
    storageClass: ""
    size: 10Gi
    resources:
      requests: {cpu: 250m, memory: 1Gi, ephemeral-storage: 256Mi}
      limits: {memory: 1Gi}
  strimzi:
    version: 4.3.1  # of Kafka, which your operator must know
    replicas: 3
    storageClass: ""
    size: 100Gi
    resources:
      requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 256Mi}
      limits: {memory: 4Gi}
  external:
    brokers: []  # host:port
    replicationFactor: 0  # 0: the brokers' default
    tls:
      enabled: true
      caSecret: ""  # with ca.crt. Empty: the system's authorities
      clientSecret: ""  # with tls.crt and tls.key, for mutual TLS
    sasl:
      mechanism: ""  # PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
      username: ""
      existingSecret: ""  # with password

# Each of these also takes env, nodeSelector, tolerations, affinity and podAnnotations.
# ephemeral-storage is the node's disk, which holds /tmp and the models that a pod downloads.
coordinator:
  resources: &service
    requests: {cpu: 100m, memory: 1Gi, ephemeral-storage: 1Gi}
    limits: {memory: 4Gi}
retrieval:
  replicas: 1
  resources: &small
    requests: {cpu: 100m, memory: 512Mi, ephemeral-storage: 1Gi}
    limits: {memory: 4Gi}
action: {replicas: 1, resources: *service}
discriminator: {replicas: 1, resources: *service}
predictor: {replicas: 1, resources: *small}
persona: {replicas: 1, resources: *service}
game: {replicas: 1, resources: *service}
learner: {replicas: 1, resources: *service}  # takes `grail cluster submit train`, on CPUs
worker:
  replicas: 2
  resources: *service
  autoscaling:  # by KEDA, on the lag of units and of training batches
    enabled: false
    minReplicas: 1
    maxReplicas: 12
    target: 2  # waiting messages for each worker

# A model's type is none, vllm (the chart runs a server), external (yours, at baseUrl) or transformers (in the persona
# and game pods, on CPUs). The action model cannot be transformers: with none, only compact policies are served.
# Each also takes env, nodeSelector, tolerations, affinity and podAnnotations for its server, except that the action
# model's server is in the action pod, and so takes only env. A model of type transformers also takes precision.
models:
  action:
    type: none
    name: Qwen/Qwen2.5-1.5B-Instruct
    baseUrl: ""  # up to and including /v1
    apiKeySecret: ""  # with api-key, for an external server
    adapterClaim: ""  # a ReadWriteMany claim, for a server that is external or scales to zero
    concurrency: 32  # requests in flight
    tensorParallel: 1  # GPUs for each server
    maxModelLen: 4096
    maxLoraRank: 16
    maxLoras: 4
    extraArgs: []
    resources:
      requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 10Gi}
      limits: {memory: 32Gi}
    autoscaling: &queue  # by KEDA, on vLLM's queue. For this model it scales the action pods.
      enabled: false
      minReplicas: 1  # with 0, an idle server gives up its GPUs
      maxReplicas: 4
      target: 8  # waiting requests for each server
  persona:
    type: none
    name: mistralai/Mistral-Small-24B-Base-2501
    baseUrl: ""
    apiKeySecret: ""
    concurrency: 32
    replicas: 1
    tensorParallel: 2
    maxModelLen: 8192
    extraArgs: []
    resources:
      requests: {cpu: "8", memory: 64Gi, ephemeral-storage: 60Gi}
      limits: {memory: 96Gi}
    autoscaling: *queue
  critic:
    type: none
    name: Qwen/Qwen2.5-7B-Instruct
    baseUrl: ""
    apiKeySecret: ""
    concurrency: 32
    replicas: 1
    tensorParallel: 1
    maxModelLen: 8192
    extraArgs: []
    resources:
      requests: {cpu: "4", memory: 24Gi, ephemeral-storage: 25Gi}
      limits: {memory: 48Gi}
    autoscaling: *queue
  allowed: []  # other models that a job or an upload may name. Those of training.jobs are added.
  hubTokenSecret: ""  # with token, for gated models on Hugging Face

vllm:
  image: vllm/vllm-openai:v0.33.0
  startupSeconds: 1800  # to download and load a model
  idleSeconds: 1800  # before autoscaling removes a server

modelCache:
  type: emptyDir  # each pod downloads its models; or claim, which all share
  claim:
    existingClaim: ""
    storageClass: ""  # must offer ReadWriteMany
    size: 200Gi

gpu:  # for every pod that holds one
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  sharedMemory: 8Gi

training:
  jobs: {}  # by name. Each takes these keys, and maxStaleness, env, nodeSelector, tolerations, affinity and podAnnotations.
  defaults:
    enabled: true
    data: example  # the synthetic log, or an id that `grail cluster upload` printed
    policy: ""  # as for `grail train`: auto, or grail given a model or training settings. reasoning is the TRL policy.
    model: ""  # a language model. Empty: the compact network
    gpus: 0
    seed: 0
    deployAs: ""  # the name under which the result is served. Empty: it is only stored.
    config: {}  # the keys of `grail train --config`
    retries: 6  # after a failure. Preemptions and evictions are not counted.
    resources:
      requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1Gi}
      limits: {memory: 4Gi}

networkPolicy:
  enabled: true
  modelHub: true  # lets the pods that load models reach port 443
  # Each of these three is a list of NetworkPolicy peers. Clients may reach the gRPC services and Kafka.
  clients:
    - podSelector: {matchLabels: {grail/client: "true"}}
  prometheus:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  keda:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}
  extraEgress: []  # rules for every pod but Kafka's, such as for a proxy

monitoring:
  serviceMonitor: false
  alerts: false
  dashboards: false
  manualUrl: docs/reference/monitoring.md  # where each alert's runbook_url points: that page in your copy of the repository
  labels: {}  # by which your Prometheus selects ServiceMonitors and rules
  interval: 30s
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090  # where KEDA reads vLLM's queue

settings:  # limits and timeouts, named as in docs/reference/cluster-settings.md
  grpc:
    grace_seconds: 20
  kafka:
    connect_seconds: 600  # a new broker takes minutes to start
