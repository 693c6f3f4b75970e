# For a coding agent: long runs, whose input is mostly the same context read from a cache.
version: 1

sampling:
  idle_timeout: 30m     # a build or a test suite can be silent for a long time

budgets:
  - name: coding
    turns: 100
    tokens: 10000000      # cache reads count in full here; `cost` weighs them fairly
    repeated_failures: 3
    no_progress: 4
    loops:
      separate_turns: true
      forget_after_success: true  # failing the same test again after an edit is work, not a loop
      polling_tools: ["*wait*", "*poll*", "*status*", "*output*"]
