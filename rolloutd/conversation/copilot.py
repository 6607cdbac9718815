"""The messages in Copilot CLI's events. No I/O.

A reply has only its output tokens. The others are known only once a `session.shutdown` sums them up.
"""

from typing import Any

from rolloutd.conversation.messages import Message, text_of, tool_call
from rolloutd.conversation.tokens import tokens_in
from rolloutd.jsonline import as_dict, as_list, as_text

_ROLES = {
    "user.message": "user",
    "system.message": "system",
    "assistant.message": "assistant",
    "tool.execution_complete": "tool",
}


def read_event(number: int, line: dict[str, Any], time: str) -> list[Message]:
    kind, data = as_text(line.get("type")), as_dict(line.get("data"))
    if kind == "session.shutdown":
        usages = {
            model: as_dict(as_dict(each).get("usage"))
            for model, each in as_dict(data.get("modelMetrics")).items()
        }
        return [
            Message(
                number,
                "usage",
                time=time,
                model=model,
                tokens=tokens_in(usage, input_has_cached=True)._replace(output=0),
            )
            for model, usage in usages.items()
        ]
    if kind not in _ROLES:
        return []
    text = text_of(data) or as_text(as_dict(data.get("error")).get("message"))
    message = Message(number, _ROLES[kind], text, as_text(data.get("reasoningText")), time=time)
    message.tool_calls = [tool_call(as_dict(each)) for each in as_list(data.get("toolRequests"))]
    message.model, message.tokens = (
        as_text(data.get("model")),
        tokens_in(data) if "outputTokens" in data else None,
    )
    return [message]
