# agents -> Spanward -> Collector -> your backend
#
#   BACKEND_URL=https://otlp.example.com otelcol --config deploy/collector/behind.yaml
#
# and in Spanward's policy, for each workspace that should go this way:
#
#   workspaces:
#     hot:
#       otlp: {endpoint: "http://127.0.0.1:4417", protocol: grpc}

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4417}
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4418}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  # Any of the Collector's exporters can stand here.
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://127.0.0.1:4518}
    # With no queue and no retries, Spanward gets the backend's own answer. It then keeps the spans on
    # disk until the backend has them, where the Collector would keep them in memory.
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  pipelines:
    traces: &to-backend
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/backend]
    logs: *to-backend
    metrics: *to-backend
