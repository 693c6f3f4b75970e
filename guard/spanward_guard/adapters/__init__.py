"""One module for each agent framework, and in each one function: `protect(agent, guard)`.

It changes the agent in place, so that a checkpoint comes before each of its model and tool calls, and returns it.
Protecting an agent twice does no harm, and what cannot be guarded raises `TypeError`. A module imports its framework,
so this package imports none of them.
"""
