# The full demo. In this folder: docker compose up
#
#   dashboard   http://127.0.0.1:8080   the secret is tailrace-demo-secret
#   Grafana     http://127.0.0.1:3000
#   Prometheus  http://127.0.0.1:9090
#
# The passwords here are public, so every port is bound to loopback and the data is made up.
name: tailrace-demo

x-image: &image
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-healthcheck: &healthcheck
  interval: 2s
  timeout: 5s
  retries: 90

x-tailrace: &tailrace
  <<: *image
  restart: unless-stopped
  environment:
    DATA_DIR: /var/lib/tailrace
    LISTEN: 0.0.0.0:8080
    SECRET: tailrace-demo-secret
    NATS_URL: nats://nats:4222
    NATS_TOKEN: tailrace-demo-token
    POSTGRES: postgres://tailrace:tailrace-demo@postgres:5432
    MYSQL: mysql://tailrace:tailrace-demo@mysql:3306
    CRM_URL: http://crm:8080/merges
    WEBHOOK_SECRET: &webhook-secret whsec_dGFpbHJhY2UtZGVtby13ZWJob29rLXNlY3JldA==
  volumes:
    - ./demo/tailrace.yaml:/etc/tailrace/tailrace.yaml:ro
  healthcheck:
    <<: *healthcheck
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]
  depends_on:
    nats: {condition: service_healthy}
    crm: {condition: service_healthy}
    seed: {condition: service_completed_successfully}

# The seed and the traffic play the applications, under an account of their own.
x-application: &application
  <<: *image
  environment:
    RAINBOW_URL: postgres://app:app-demo@postgres:5432/rainbow
    ANALYZER_URL: mysql://app:app-demo@mysql:3306/gb_analyzer
    CONSOLE_URL: mysql://app:app-demo@mysql:3306/gb_console

services:
  postgres:
    image: postgres:18.6
    command: [--wal_level=logical, --max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_PASSWORD: postgres-demo
    volumes:
      - ./demo/postgres.sql:/docker-entrypoint-initdb.d/init.sql:ro
      - postgres:/var/lib/postgresql
    ports: ["127.0.0.1:15432:5432"]
    healthcheck:
      <<: *healthcheck
      # Over TCP, on which the server does not listen until init.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  mysql:
    image: mysql:8.4.2
    command: [--binlog-row-metadata=FULL, --gtid-mode=ON, --enforce-gtid-consistency=ON]
    environment:
      MYSQL_ROOT_PASSWORD: mysql-demo
    volumes:
      - ./demo/mysql.sql:/docker-entrypoint-initdb.d/init.sql:ro
      - mysql:/var/lib/mysql
    ports: ["127.0.0.1:13306:3306"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=app, --password=app-demo]

  nats:
    image: nats:2.15.3-alpine
    command: [--jetstream, --store_dir=/data, --http_port=8222, --auth=tailrace-demo-token]
    volumes: ["nats:/data"]
    ports: ["127.0.0.1:14222:4222"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  seed:
    <<: *application
    command: [demo, seed]
    depends_on:
      postgres: {condition: service_healthy}
      mysql: {condition: service_healthy}

  tailrace:
    <<: *tailrace
    command: [run]
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *tailrace
    command: [run, "--only=stage1,stage2,analytics"]

  traffic:
    <<: *application
    command: [demo, traffic]
    restart: unless-stopped
    depends_on:
      seed: {condition: service_completed_successfully}

  crm:
    <<: *image
    command: [demo, crm]
    restart: unless-stopped
    environment:
      LISTEN: 0.0.0.0:8080
      WEBHOOK_SECRET: *webhook-secret
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./demo/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer; there is no other account
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tailrace.json
    volumes:
      - ./demo/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/tailrace.yaml:ro
      - ./demo/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/tailrace.yaml:ro
      - ./grafana/tailrace.json:/etc/grafana/dashboards/tailrace.json:ro
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  postgres:
  mysql:
  nats:
