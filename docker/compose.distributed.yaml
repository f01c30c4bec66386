# A server, a scheduler, workers and an object store. docs/deployment.md describes the variables.
x-node: &node
  image: ${IMAGE:-seine}
  networks: [nodes]
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 15s

x-settings: &settings
  SEINE_SCHEDULER: scheduler:5434
  SEINE_NODE_SECRET: ${NODE_SECRET:?set NODE_SECRET to 16 or more random characters}
  SEINE_S3_ENDPOINT: http://store:8333
  SEINE_S3_ACCESS_KEY_ID: seine
  SEINE_S3_SECRET_ACCESS_KEY: ${STORE_SECRET:?set STORE_SECRET to some random letters and digits}

services:
  seine:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${BUILD_TARGET:-compiled}
      args:
        - BASE_IMAGE
        - RUST_IMAGE
    environment:
      <<: *settings
      SEINE_PASSWORD:
      SEINE_SEGMENT_STORE: s3://seine/segments
    ports:
      - ${PUBLISH:-127.0.0.1:5433}:5433
    networks: [default, nodes]
    volumes:
      - catalog:/var/lib/seine
      - backups:/backups
      - ${INIT_DIR:-./init}:/docker-entrypoint-initdb.d:ro
    mem_limit: ${MEMORY:-0}
    cpus: ${CPUS:-0}
    depends_on:
      store:
        condition: service_healthy

  scheduler:
    <<: *node
    pull_policy: never
    command: [scheduler, --listen, "0.0.0.0:5434"]
    environment:
      SEINE_NODE_SECRET: ${NODE_SECRET}
      SEINE_NODE_TIMEOUT: ${NODE_TIMEOUT:-15s}
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5434"]
    depends_on: [seine]

  worker:
    <<: *node
    pull_policy: never
    command: [worker, --listen, "0.0.0.0:5435"]
    environment:
      <<: *settings
      # The image makes this folder a volume, so each worker has its own.
      SEINE_SCRATCH_DIRS: /var/lib/seine/scratch
    scale: 2
    # A worker's slots, memory limit and cache follow these.
    mem_limit: ${WORKER_MEMORY:-2g}
    cpus: ${WORKER_CPUS:-1}
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5435"]
    depends_on: [scheduler]

  # Only its S3 gateway asks for keys, so the rest of SeaweedFS listens on the container's loopback.
  store:
    image: ${STORE_IMAGE:-chrislusf/seaweedfs:4.18}
    entrypoint: [weed, server, -dir=/data, -s3, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0]
    command:
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -volume.minFreeSpace=1GiB
      - -volume.preStopSeconds=0
    environment:
      AWS_ACCESS_KEY_ID: seine
      AWS_SECRET_ACCESS_KEY: ${STORE_SECRET}
    networks: [nodes]
    volumes:
      - objects:/data
    # It is ready once it has the bucket, which the check makes the first time.
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          run() { echo "$$1" | weed shell -master=127.0.0.1:9333; };
          [ -e /tmp/ready ] || { run 's3.bucket.create -name seine'; run s3.bucket.list | grep seine && touch /tmp/ready; }
      interval: 3s
      timeout: 60s
      start_period: 5m
    restart: unless-stopped

networks:
  nodes:
    internal: true

volumes:
  backups:
  catalog:
  objects:
