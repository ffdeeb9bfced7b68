# A whole deployment on simulated traffic: docker compose -f deploy/compose.yaml up --build
# Grafana is then at http://localhost:3000. It is read-only and has no accounts.
name: fraudband

x-fraudband: &fraudband
  build: ..
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes: ["models:/models", "archive:/archive"]
  environment:
    FRAUDBAND_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
    FRAUDBAND_SECRET_FILE: /models/.secret
  depends_on:
    setup: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.1.0
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:9092
      interval: 10s
      retries: 12

  setup:
    <<: *fraudband
    depends_on:
      kafka: {condition: service_healthy}
    command:
      - sh
      - -ec
      - |
        if test -f /models/registry.json; then exit; fi
        test -f /models/.secret || (umask 077; python -c "import secrets; print(secrets.token_hex(32))" >/models/.secret)
        fraudband simulate /tmp/past.parquet --days 60
        fraudband init /tmp/past.parquet -o /tmp/fraudband.toml
        fraudband train /tmp/past.parquet -c /tmp/fraudband.toml -o /tmp/model.onnx
        fraudband seed /tmp/past.parquet -m /tmp/model.onnx --partitioner murmur2
        fraudband models promote /tmp/model.onnx -r /models

  daemon:
    <<: *fraudband
    restart: unless-stopped
    command: [fraudband, run, -m, /models]

  archive:
    <<: *fraudband
    restart: unless-stopped
    command: [fraudband, archive, /archive, -m, /models, --every, 1m]

  traffic:
    <<: *fraudband
    command:
      - sh
      - -ec
      - |
        if test -f /models/.sent; then exit; fi
        touch /models/.sent
        fraudband simulate /tmp/live.parquet --start 2025-03-02 --days 365
        exec fraudband replay /tmp/live.parquet -m /models --rate 400

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboard.json:/dashboards/fraudband.json:ro
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/fraudband.json
    ports: ["127.0.0.1:3000:3000"]

volumes:
  archive:
  kafka:
  models:
