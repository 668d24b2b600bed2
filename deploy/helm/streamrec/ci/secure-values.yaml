database: {existingSecret: streamrec-database}
modelStore: {url: "s3://streamrec/models"}
envFrom:
  - secretRef: {name: streamrec-s3}
env:
  - {name: PGSSLROOTCERT, value: /etc/database/ca.crt}
extraVolumes:
  - {name: database-ca, secret: {secretName: database-ca}}
extraVolumeMounts:
  - {name: database-ca, mountPath: /etc/database, readOnly: true}
kafka:
  brokers: "kafka-1:9093,kafka-2.kafka.svc:9093"
  tls: {existingSecret: kafka-tls, mutual: true}
  sasl: {mechanism: SCRAM-SHA-512, existingSecret: kafka-user}
settings:
  create_topics: false
  retention: {impression: 30d}
keda: {enabled: true, authenticationRef: kafka}
serviceMonitor: {enabled: true}
networkPolicy:
  enabled: true
  from:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
