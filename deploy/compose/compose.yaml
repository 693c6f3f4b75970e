# agents -> Collector -> Spanward -> Phoenix, with every port on the host's loopback. See docs/operate/operations.md.
name: spanward

services:
  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config=/etc/otelcol/in-front.yaml, --config=/etc/otelcol/token.yaml]
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      SPANWARD_GRPC: spanward:4317
      SPANWARD_SEND_TOKEN: ${SPANWARD_SEND_TOKEN:?put it in .env}
    volumes:
      - ../collector/in-front.yaml:/etc/otelcol/in-front.yaml:ro
      - ./token.yaml:/etc/otelcol/token.yaml:ro
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    depends_on:
      spanward: {condition: service_healthy}
    restart: unless-stopped

  spanward:
    image: spanward:0.1.0
    pull_policy: build # The name is in no registry.
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      SPANWARD_SEND_TOKEN: ${SPANWARD_SEND_TOKEN:?put it in .env}
      SPANWARD_ADMIN_TOKEN: ${SPANWARD_ADMIN_TOKEN:?put it in .env}
      SPANWARD_SPOOL_KEY: ${SPANWARD_SPOOL_KEY:?put it in .env, and keep it as long as the volume}
      BACKEND_URL: http://phoenix:6006
    volumes:
      - ./policy:/etc/spanward:ro # A folder, so that a file which an editor replaces is still seen.
      - spanward:/var/lib/spanward
    ports: ["127.0.0.1:4418:4318", "127.0.0.1:4319:4319"] # Checkpoints, and the admin port.
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g
    stop_grace_period: 30s # More than the policy's limits.drain_time.
    depends_on: [phoenix] # So that Phoenix is still there while the gateway drains.
    restart: unless-stopped

  phoenix:
    image: arizephoenix/phoenix:version-20.26.1
    environment:
      PHOENIX_WORKING_DIR: /data
      PHOENIX_TELEMETRY_ENABLED: "false"
      PHOENIX_ALLOW_EXTERNAL_RESOURCES: "false"
    volumes: ["phoenix:/data"]
    ports: ["127.0.0.1:6006:6006"]
    restart: unless-stopped

volumes:
  spanward:
  phoenix:
