# Seine on one machine. docs/deployment.md describes the variables.
services:
  seine:
    image: ${IMAGE:-seine}
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: ${BUILD_TARGET:-compiled}
      args:
        - BASE_IMAGE
        - RUST_IMAGE
    environment:
      - SEINE_PASSWORD
    ports:
      - ${PUBLISH:-127.0.0.1:5433}:5433
    volumes:
      - data:/var/lib/seine
      - backups:/backups
      - ${INIT_DIR:-./init}:/docker-entrypoint-initdb.d:ro
    # Zero is no limit.
    mem_limit: ${MEMORY:-0}
    cpus: ${CPUS:-0}
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 15s

volumes:
  data:
  backups:
