"""A tool loop on OpenAI's SDK. It knows nothing of Spanward. Its argument is chat, azure or responses."""

import json
import sys

import openai

TOOL = {"name": "lookup", "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}}


def lookup(order):
    return f"Order {order} is not the one." if order else "Error: the order book is locked"


def chat(client):
    messages, tools = [{"role": "user", "content": "Find my order."}], [{"type": "function", "function": TOOL}]
    while True:
        with client.chat.completions.stream(model="gpt-4o", messages=messages, tools=tools) as stream:
            message = stream.get_final_completion().choices[0].message
        messages.append(message.to_dict())
        for call in message.tool_calls:
            result = lookup(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def azure(client):
    messages, tools = [{"role": "user", "content": "Find my order."}], [{"type": "function", "function": TOOL}]
    while True:
        message = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        messages.append(message.to_dict())
        for call in message.tool_calls:
            result = lookup(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(client):
    given, previous, tools = "Find my order.", openai.omit, [{"type": "function"} | TOOL]
    while True:
        response = client.responses.create(model="gpt-4o", input=given, previous_response_id=previous, tools=tools)
        previous = response.id
        given = [
            {"type": "function_call_output", "call_id": call.call_id, "output": lookup(**json.loads(call.arguments))}
            for call in response.output
        ]


way = sys.argv[1]
{"chat": chat, "azure": azure, "responses": responses}[way](openai.AzureOpenAI() if way == "azure" else openai.OpenAI())
