database: {existingSecret: streamrec-database}
modelStore: {url: "s3://streamrec/models"}
kafka: {brokers: "kafka:9092"}
worker: {gpu: true, resources: {limits: {memory: 8Gi}}}
trainer: {gpu: true}
settings: {history_cache_mb: 1024}
