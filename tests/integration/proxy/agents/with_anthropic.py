"""A tool loop on Anthropic's SDK. It knows nothing of Spanward."""

import anthropic

TOOL = {"name": "lookup", "input_schema": {"type": "object", "properties": {"order": {"type": "integer"}}}}

client, messages = anthropic.Anthropic(), [{"role": "user", "content": "Find my order."}]
while True:
    with client.messages.stream(model="claude-sonnet-4-6", max_tokens=99, messages=messages, tools=[TOOL]) as stream:
        (call,) = content = stream.get_final_message().content
    order = call.input["order"]
    said = {"content": f"Order {order} is not the one."} if order else {"content": "It is locked.", "is_error": True}
    result = {"type": "tool_result", "tool_use_id": call.id} | said
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
