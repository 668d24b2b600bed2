database: {existingSecret: streamrec-database}
modelStore: {existingClaim: streamrec-models}
kafka: {brokers: "kafka:9092"}
api: {enabled: true, existingSecret: streamrec-api}
settings:
  list_size: 10
  weights: {favourite: 0.1}
  trainer: {interval: 30m}
