# The policy that applies when none is named: a spending limit for one short task.
# Every key is optional, and docs/reference/policy.md lists them all.
version: 1

sampling:
  keep_successes: 5%    # of the plain successes go to hot in full; every failure does
  settle_after: 2s      # quiet time after the root span, before a run counts as over
  idle_timeout: 10m     # the same for a run whose root never comes
  late_window: 10m      # how long a late error can still bring a success's payloads back

budgets:                # the first whose `when` matches applies; null turns a limit off
  - name: default
    mode: enforce       # or observe: report the trip and stop nothing
    turns: 8            # model calls that answered; most real conversations need more
    tokens: 50000       # input plus output
    repeated_failures: 2  # one tool, near-identical arguments and error
    no_progress: 4      # the same call and result in a row, or a short cycle three times round
    tool_calls: null    # no limit
    duration: null      # no limit

findings:               # docs/guide/findings.md
  schemas:
    from_traces: false  # true checks tool calls against the definitions in their trace
  writes: []            # for agents without the guard: {tool: create_team, undo: delete_team}

scrub:
  paths: []             # RFC 9535 rules, on top of the built-in keys and detectors

workspaces: {}          # hot, cold and breaker are local databases until they name a backend
