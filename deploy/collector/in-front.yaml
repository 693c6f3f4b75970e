# agents -> Collector -> Spanward
#
#   spanward serve --grpc 127.0.0.1:4417 --http 127.0.0.1:4418
#   otelcol --config deploy/collector/in-front.yaml
#
# Add no sampler, and no filter that drops an agent's spans: the breaker counts only what reaches it.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 64 # Spans that carry prompts outgrow the default of 4.
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}
        max_request_body_size: 67108864

# Nothing is batched here: while a span waits, its agent goes on spending.
processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  otlp_grpc/spanward:
    endpoint: ${env:SPANWARD_GRPC:-127.0.0.1:4417}
    tls:
      insecure: true # These spans are not scrubbed yet, so keep this hop on a network you trust.
    # The exporter's queue, in memory, carries spans over a restart of the gateway.
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
      max_elapsed_time: 5m

service:
  pipelines:
    traces: &to-spanward
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_grpc/spanward]
    logs: *to-spanward # Some frameworks put prompts and results in log records.
    metrics: *to-spanward
