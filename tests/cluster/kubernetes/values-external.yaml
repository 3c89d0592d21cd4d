# Kafka, the store and the models are all someone else's.
image:
  pullSecrets: [registry]
auth:
  existingSecret: own-auth
store:
  type: s3
  s3: {bucket: results, endpoint: "http://s3.example:9000", existingSecret: s3}
kafka:
  type: external
  external:
    brokers: ["one.example:9096", "two.example:9097"]
    tls: {caSecret: kafka-ca, clientSecret: kafka-client}
    sasl: {mechanism: SCRAM-SHA-256, username: lab, existingSecret: kafka}
worker:
  autoscaling: {enabled: true}
  env: [{name: TZ, value: UTC}]
  nodeSelector: {pool: cheap}
  tolerations: [{key: spot, operator: Exists}]
  podAnnotations: {team: lab}
models:
  action: {type: external, baseUrl: "http://action.example:8001/v1", adapterClaim: adapters}
  persona: {type: external, baseUrl: "https://persona.example:8443/v1", apiKeySecret: persona}
  critic: {type: external, baseUrl: "http://critic.example/v1"}
networkPolicy:
  modelHub: false
  extraEgress:
    - ports: [{port: 3128}]
settings:
  grpc: {concurrency: 8, grace_seconds: 2.5}
  jobs: {max_staleness: 0}
