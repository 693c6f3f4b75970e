"""An agent on Pydantic AI. It knows nothing of Spanward."""

from pydantic_ai import Agent, ModelRetry

agent = Agent("openai:gpt-4o", retries=30)


@agent.tool_plain
def lookup(order: int) -> str:
    if not order:
        raise ModelRetry("The order book is locked.")
    return f"Order {order} is not the one."


agent.run_sync("Find my order.")
