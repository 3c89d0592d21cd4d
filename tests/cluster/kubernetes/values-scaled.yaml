# On top of values-a100.yaml: the options that it leaves off.
auth:
  tls: {existingSecret: grpc-tls, mutual: true}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/grail"}
store:
  type: s3
  s3: {bucket: results, region: eu-west-1}
kafka:
  prefix: lab
  strimzi: {storageClass: fast}
worker:
  autoscaling: {enabled: true}
models:
  hubTokenSecret: hub
  action: &scaled
    autoscaling: {enabled: true}
  persona: *scaled
  critic: *scaled
modelCache:
  type: claim
monitoring:
  labels: {release: prometheus}
training:
  jobs:
    exact:
      data: data-0123abcd
      model: Qwen/Qwen2.5-7B-Instruct
      gpus: 4
      seed: 20000000
      config:
        language: {weights: all}
        training: {steps: 1000000, learning_rate: 0.00001}
    reasoning:
      policy: reasoning
      model: Qwen/Qwen2.5-1.5B-Instruct
      gpus: 2
      maxStaleness: 0
