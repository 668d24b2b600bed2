# Everything on one machine, reachable only from it:
#   export STREAMREC_API_TOKEN=... POSTGRES_PASSWORD=...
#   docker compose -f deploy/compose.yaml up --build
name: streamrec

x-environment: &environment
  STREAMREC_BROKERS: kafka:19092
  STREAMREC_DATABASE_URL: postgresql://streamrec@postgres/streamrec
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  STREAMREC_MODEL_STORE: /models
  STREAMREC_HTTP_HOST: 0.0.0.0

x-streamrec: &streamrec
  build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
  environment: *environment
  volumes: [models:/models]
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}

x-ready: &ready
  test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/readyz')"]
  interval: 10s
  start_period: 2m

services:
  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  postgres:
    image: postgres:17
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    environment:
      POSTGRES_USER: streamrec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, streamrec]
      interval: 2s
      retries: 30

  migrate:
    <<: *streamrec
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *streamrec
    command: [worker]
    healthcheck: *ready

  trainer:
    <<: *streamrec
    command: [trainer, --http-port, "8080"]
    healthcheck: *ready

  api:
    <<: *streamrec
    command: [serve]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck: *ready
    environment:
      <<: *environment
      STREAMREC_API_TOKEN: ${STREAMREC_API_TOKEN:?set STREAMREC_API_TOKEN}

volumes: {kafka: {}, postgres: {}, models: {}}
