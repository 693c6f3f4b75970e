# agents -> Collector -> several gateways, by trace id
#
# See docs/reference/not-tried.md before you rely on this file.
# Older Collectors call the exporter `loadbalancing`.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 64 # Spans that carry prompts outgrow the default of 4.
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}
        max_request_body_size: 67108864

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      static:
        hostnames: # The names under cluster.peers, letter for letter.
          - gateway-0:4317
          - gateway-1:4317
    protocol:
      otlp:
        tls:
          insecure: true # These spans are not scrubbed yet, so keep this hop on a network you trust.
        retry_on_failure: &patiently
          initial_interval: 1s
          max_interval: 5s
          max_elapsed_time: 5m
  otlp_grpc/metrics: # They belong to no trace, so any gateway will do.
    endpoint: gateway-0:4317
    tls:
      insecure: true
    retry_on_failure: *patiently

service:
  pipelines:
    traces: &by-trace
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [load_balancing]
    logs: *by-trace
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/metrics]
