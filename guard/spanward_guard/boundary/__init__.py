"""Internal: what screening and guardrails share. It reads content, wraps a tool and records a check."""
