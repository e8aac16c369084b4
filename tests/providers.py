"""Writes a request in OpenAI's chat format again in each provider's own.

test_message_objects.py checks these forms against the providers' clients.
"""

import json
import re
from itertools import groupby


def calls_in(message):
    for call in message.get("tool_calls") or ():
        yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def named(messages):
    """Each message, with the name of the tool whose result it is."""
    names = {}
    for message in messages:
        names |= {id: name for id, name, _ in calls_in(message)}
        yield message, names.get(message.get("tool_call_id"))


def turns(messages, text, call, result):
    """As roles and blocks. Results go in the user's turn, together with what the user says next."""
    said = [pair for pair in named(messages) if pair[0]["role"] != "system"]
    for is_agent, group in groupby(said, lambda pair: pair[0]["role"] == "assistant"):
        blocks = []
        for message, name in group:
            if message["role"] == "tool":
                blocks.append(result(message["tool_call_id"], name, message["content"]))
            elif message["content"]:
                blocks.append(text(message["content"]))
            blocks += [call(*one) for one in calls_in(message)]
        yield "assistant" if is_agent else "user", blocks


def system_of(messages):
    return "\n".join(message["content"] for message in messages if message["role"] == "system")


def chat(messages, tools):
    return {"messages": messages, "tools": [{"type": "function", "function": t} for t in tools]}


def function_call(messages, tools):
    """It has one call in a message, and no ids."""
    written = []
    for message, name in named(messages):
        if name:
            written.append({"role": "function", "name": name, "content": message["content"]})
        elif calls := message.get("tool_calls"):
            texts = [message["content"], *[None] * (len(calls) - 1)]
            written += [
                {"role": "assistant", "content": text, "function_call": call["function"]}
                for text, call in zip(texts, calls, strict=True)
            ]
        else:
            written.append(message)
    return {"messages": written, "functions": tools}


def responses(messages, tools):
    items = []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "tool":
            id = message["tool_call_id"]
            items.append({"type": "function_call_output", "call_id": id, "output": text})
        elif role == "user":
            items.append({"role": role, "content": [{"type": "input_text", "text": text}]})
        elif role == "assistant":
            items.append({"type": "reasoning", "id": "rs", "summary": []})
            if text:
                content = [{"type": "output_text", "text": text, "annotations": []}]
                item = {"type": "message", "id": "msg", "status": "completed"}
                items.append(item | {"role": role, "content": content})
            items += [
                {"type": "function_call", "id": "fc", "call_id": call["id"], **call["function"]}
                for call in message.get("tool_calls") or ()
            ]
    tools = [{"type": "function", "strict": False, **tool} for tool in tools]
    return {"instructions": system_of(messages), "input": items, "tools": tools}


def anthropic(messages, tools):
    written = turns(
        messages,
        lambda text: {"type": "text", "text": text},
        lambda id, name, given: {"type": "tool_use", "id": id, "name": name, "input": given},
        lambda id, _, text: {"type": "tool_result", "tool_use_id": id, "content": text},
    )
    return {
        "system": system_of(messages),
        "messages": [{"role": role, "content": blocks} for role, blocks in written],
        "tools": [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in tools],
    }


def bedrock(messages, tools):
    written = turns(
        messages,
        lambda text: {"text": text},
        lambda id, name, given: {"toolUse": {"toolUseId": id, "name": name, "input": given}},
        lambda id, _, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
    )
    specs = [{"name": tool["name"], "inputSchema": {"json": tool["parameters"]}} for tool in tools]
    return {
        "system": [{"text": system_of(messages)}],
        "messages": [{"role": role, "content": blocks} for role, blocks in written],
        "toolConfig": {"tools": [{"toolSpec": spec} for spec in specs]},
    }


def gemini(messages, tools, key=str):
    """As its REST API has it, without the optional ids."""
    written = turns(
        messages,
        lambda text: {"text": text},
        lambda _, name, given: {key("functionCall"): {"name": name, "args": given}},
        lambda _, name, text: {
            key("functionResponse"): {"name": name, "response": {"output": text}}
        },
    )
    capitals = re.sub(r'(?<="type": )"\w+"', lambda kind: kind[0].upper(), json.dumps(tools))
    return {
        key("systemInstruction"): {"parts": [{"text": system_of(messages)}]},
        "contents": [
            {"role": role.replace("assistant", "model"), "parts": parts} for role, parts in written
        ],
        "tools": [{key("functionDeclarations"): json.loads(capitals)}],
    }


def gemini_in_snake_case(messages, tools):
    return gemini(messages, tools, lambda name: re.sub("([A-Z])", r"_\1", name).lower())


def langchain(messages, tools):
    """As `messages_to_dict` saves them."""
    written = []
    for message in messages:
        kind = {"user": "human", "assistant": "ai"}.get(message["role"], message["role"])
        data = {"type": kind, "content": message["content"] or "", "additional_kwargs": {}}
        if kind == "ai":
            calls = calls_in(message)
            data["tool_calls"] = [{"id": i, "name": n, "args": given} for i, n, given in calls]
        elif kind == "tool":
            data["tool_call_id"] = message["tool_call_id"]
        written.append({"type": kind, "data": data})
    return chat(written, tools)


FORMATS = (
    chat,
    function_call,
    responses,
    anthropic,
    bedrock,
    gemini,
    gemini_in_snake_case,
    langchain,
)


def history_in(request):
    """What a program passes to `Gate.check`: the system prompt, and then the messages."""
    fields = ("system", "instructions", "systemInstruction", "system_instruction")
    prompts = [request[name] for name in fields if name in request]
    prompts = [prompt["parts"] if isinstance(prompt, dict) else prompt for prompt in prompts]
    messages = request.get("messages") or request.get("input") or request["contents"]
    return [*({"role": "system", "content": prompt} for prompt in prompts), *messages]
