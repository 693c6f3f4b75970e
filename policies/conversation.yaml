# For an agent that holds a whole conversation, with tools, in one trace.
version: 1

sampling:
  idle_timeout: 30m     # people take their time to answer

budgets:
  - name: conversation
    turns: 25
    tokens: 200000
    repeated_failures: 3  # a good run often gets a call wrong twice
    no_progress: 4
    loops:
      separate_turns: true        # parallel calls that fail together are one mistake
      forget_after_success: true  # a call that works shows that the agent is getting somewhere
