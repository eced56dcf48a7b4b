# The shared stack. `./make-env.sh` writes its passwords, and docs/fleet.md has the steps.
name: firemlops

# Only `prefect` builds this image: concurrent builds of one tag fail with "already exists".
x-cpu-image: &cpu-image
  image: firemlops-cpu
  pull_policy: never
  restart: unless-stopped

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"

x-s3: &s3
  AWS_ACCESS_KEY_ID: firemlops
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run make-env.sh}
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333

x-prefect: &prefect
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run make-env.sh}

x-health: &health {interval: 10s, retries: 30}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: [postgres:/var/lib/postgresql]
    healthcheck: {<<: *health, test: [CMD, pg_isready, --host, localhost]}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port requires a key, so the others stay inside the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -volume.max=1000 -master.telemetry=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]

  buckets:
    <<: *cpu-image
    restart: on-failure
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        for name in {"dvc", "mlflow"} - {each["Name"] for each in s3.list_buckets()["Buckets"]}:
            s3.create_bucket(Bucket=name)
    environment: *s3
    depends_on: [s3]

  mongo:
    image: mongo:8.0
    restart: unless-stopped
    environment:
      # The image sets 0, with which MongoDB 8.0's allocator fails on Linux 6.19 and later.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
      MONGO_INITDB_ROOT_USERNAME: admin
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD:?run make-env.sh}
    ports: ["127.0.0.1:27017:27017"]
    volumes: [mongo:/data/db]

  prefect:
    <<: *cpu-image
    build: {context: .., dockerfile: infra/Dockerfile.cpu}
    pull_policy: build
    # The app of `prefect server start`, with a header that blocks its page's analytics requests.
    command: >-
      uvicorn --factory prefect.server.api.server:create_app --host 0.0.0.0 --port 4200 --no-access-log
      --header "Content-Security-Policy:default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
    environment:
      <<: *no-telemetry
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://postgres@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run make-env.sh}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/firemlops/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:4200/api/health').raise_for_status()"]

  # After an upgrade of MLflow, its server refuses the earlier schema.
  mlflow-schema:
    <<: *cpu-image
    restart: on-failure
    command: mlflow db upgrade postgresql+psycopg2://postgres@postgres:5432/mlflow
    environment:
      <<: *no-telemetry
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
    depends_on: {postgres: {condition: service_healthy}}

  mlflow:
    <<: *cpu-image
    # MLflow returns 403 to any host:port that is not listed. Add your proxy's.
    command: >-
      mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers 1
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql+psycopg2://postgres@postgres:5432/mlflow
      --artifacts-destination s3://mlflow
      --uvicorn-opts "--header \"Content-Security-Policy:default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'\""
    environment:
      <<: [*no-telemetry, *s3]
      PGPASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run make-env.sh}
      MLFLOW_AUTH_CONFIG_PATH: /home/firemlops/auth.ini
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_KEY:?run make-env.sh}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    configs: [{source: mlflow-auth, target: /home/firemlops/auth.ini}]
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      mlflow-schema: {condition: service_completed_successfully}
      buckets: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://localhost:5000/health').raise_for_status()"]

  # The schedule's worker, and FiftyOne.
  nights:
    <<: *cpu-image
    command: firemlops up --review-address 0.0.0.0 --review-port 5151
    user: ${WORKSPACE_OWNER:?run make-env.sh}
    working_dir: ${WORKSPACE:?run make-env.sh}
    hostname: nights
    environment:
      <<: [*prefect, *s3]
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run make-env.sh}
      FIFTYONE_DATABASE_URI: mongodb://admin:${MONGO_PASSWORD:?run make-env.sh}@mongo:27017
    ports: ["127.0.0.1:5151:5151"]
    volumes:
      - {type: bind, source: "${WORKSPACE}", target: "${WORKSPACE}"}
      - nights:/home/firemlops
    stop_grace_period: 2m
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      mongo: {condition: service_started}

  gpu-worker:
    image: firemlops-gpu
    build: {context: .., dockerfile: infra/Dockerfile.gpu}
    pull_policy: build
    profiles: [gpu]
    restart: unless-stopped
    command: firemlops worker --pool gpu
    environment:
      <<: [*prefect, *s3]
      FIREMLOPS_REPOSITORY: ${FIREMLOPS_REPOSITORY:?run make-env.sh}
    volumes: [gpu-worker:/home/firemlops]
    shm_size: 8g
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    depends_on: {prefect: {condition: service_healthy}}

configs:
  databases:
    content: |
      CREATE DATABASE prefect;
      CREATE DATABASE mlflow;
      CREATE DATABASE mlflow_auth;
  mlflow-auth:
    content: |
      [mlflow]
      default_permission = READ
      admin_username = admin
      auth_cache_ttl_seconds = 60
      database_uri = postgresql+psycopg2://postgres@postgres:5432/mlflow_auth

volumes: {postgres: {}, s3: {}, mongo: {}, nights: {}, gpu-worker: {}}
