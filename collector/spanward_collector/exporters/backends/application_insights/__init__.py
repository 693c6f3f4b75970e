"""Azure Application Insights as a backend. Only `exporter` does any I/O."""
