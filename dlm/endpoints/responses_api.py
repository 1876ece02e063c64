"""OpenAI's Responses API, in the terms of its chat API."""

from typing import Any

from dlm.errors import DlmError

OWN_FIELDS = ("input", "instructions", "text", "tools", "max_output_tokens", "reasoning", "include", "truncation")
KEPT_BY_THE_SERVER = ("previous_response_id", "conversation", "prompt")


def is_response(response: dict[str, Any]) -> bool:
    return response.get("object") == "response" or isinstance(response.get("output"), list)


def as_chat(request: dict[str, Any], response: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    if any(request.get(name) for name in KEPT_BY_THE_SERVER):
        raise DlmError("the server kept a part of the prompt", "Log requests that hold their whole input")
    given = request["input"]
    messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    messages += (
        [{"role": "user", "content": given}] if isinstance(given, str) else [*filter(None, map(_message, given))]
    )
    asked = {name: value for name, value in request.items() if name not in OWN_FIELDS}
    asked["max_tokens"] = request.get("max_output_tokens")
    asked |= {"messages": messages, "response_format": (request.get("text") or {}).get("format")}
    asked["reasoning_effort"] = (request.get("reasoning") or {}).get("effort")
    asked["tools"] = [*map(_tool, request.get("tools") or [])] or None

    output, usage = response["output"], response.get("usage") or {}
    parts = [part for item in output if item["type"] == "message" for part in item["content"] if "text" in part]
    thoughts = [part["text"] for item in output if item["type"] == "reasoning" for part in item.get("content") or []]
    message = {
        "content": "".join(part["text"] for part in parts),
        "reasoning": "".join(thoughts) or None,
        "tool_calls": [item for item in output if item["type"].endswith("_call")],
    }
    return asked, {
        "created": response.get("created_at"),
        "choices": [{"message": message, "logprobs": [each for part in parts for each in part.get("logprobs") or []]}],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        },
    }


def _message(item: dict[str, Any]) -> dict[str, Any] | None:
    if item.get("type") == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        call = {"id": item.get("call_id"), "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [call]}
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item["output"]}
    return None if item.get("type") == "reasoning" else {"role": item["role"], "content": item["content"]}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {name: value for name, value in tool.items() if name != "type"}}
