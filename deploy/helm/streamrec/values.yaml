image:
  # Build it from deploy/Dockerfile.
  repository: streamrec
  # The chart's version by default. A process on a GPU adds -gpu.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

database:
  # Required: a Secret that holds postgresql://USER:PASSWORD@HOST/NAME.
  existingSecret: ""
  key: url

# Required: one of the two. Every pod must see the same bundles.
modelStore:
  # As in s3://bucket/models. Give its credentials through envFrom or the service account.
  url: ""
  # A ReadWriteMany PersistentVolumeClaim.
  existingClaim: ""

kafka:
  # Required: HOST:PORT, or several with commas.
  brokers: ""
  namespace: streamrec
  # A Secret with ca.crt, and for mutual TLS also tls.crt and tls.key.
  tls: {existingSecret: "", mutual: false}
  # A Secret with username and password.
  sasl: {mechanism: "", existingSecret: ""}

# Anything else that the TOML file takes, such as mapping, weights or trainer.
settings: {}
# For every container.
env: []
envFrom: []
# For every pod and container, such as a token file or the database's CA.
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  annotations: {}

worker:
  # No more than the events topic has partitions. Ignored under KEDA.
  replicas: 2
  gpu: false
  # During a swap two models each have a cache.
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 3Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

trainer:
  enabled: true
  gpu: false
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {cpu: "4", memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

api:
  enabled: false
  # Required with the API: a Secret that holds its token.
  existingSecret: ""
  key: token
  replicas: 2
  gpu: false
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 3Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

migration:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

disruptionBudget:
  maxUnavailable: 1

keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 6
  # Records waiting, for each worker.
  lagThreshold: 10000
  # The brokers as KEDA's own namespace reaches them. By default kafka.brokers, with each name that
  # has no dot taken for a Service in this release's namespace.
  brokers: ""
  # A TriggerAuthentication, if Kafka needs one.
  authenticationRef: ""

serviceMonitor:
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  # Peers that may reach port 8080, such as Prometheus and the API's clients. Empty admits none.
  from: []
  # Egress rules for DNS, Kafka, PostgreSQL and the model store. Empty leaves egress open.
  egress: []
