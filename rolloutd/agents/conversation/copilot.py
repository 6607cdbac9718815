"""Reads the messages in Copilot CLI's events. It does no I/O.

Newer versions write a `session.usage_record` for each request. In older ones a reply has only its output
tokens, and the others are known only once a `session.shutdown` sums them up. In some versions those sums run
on after a resume, and in others they start again.
"""

from collections import Counter
from typing import Any

from rolloutd.agents.conversation.messages import Message, shell_command, text_of, tool_call
from rolloutd.agents.conversation.tokens import Tokens, tokens_in
from rolloutd.jsonline import as_dict, as_list, as_text

_ROLES = {
    "user.message": "user",
    "system.message": "system",
    "assistant.message": "assistant",
    "tool.execution_complete": "tool",
}


class EventReader:
    """Reads one log's events in order, and remembers what it has counted so that no token counts twice."""

    def __init__(self) -> None:
        # This counts the output tokens of the replies since the last shutdown, by model.
        self._output = Counter[str]()
        self._sums: dict[str, Tokens] = {}  # These are each model's sums at the last shutdown.
        self._has_records = False

    def read(self, number: int, line: dict[str, Any], time: str) -> list[Message]:
        """Return the messages in the event on line `number`, or [] if it has none or is not Copilot CLI's."""
        kind, data = as_text(line.get("type")), as_dict(line.get("data"))
        if kind == "session.usage_record":
            self._has_records, usage = True, as_dict(data.get("usage"))
            tokens, model = tokens_in(usage, input_has_cached=True), as_text(usage.get("model"))
            # A fork holds the same record again, and this id tells that it is the same.
            response = as_text(usage.get("apiCallId")) or as_text(line.get("id"))
            return [Message(number, "usage", time=time, model=model, tokens=tokens, response=response)]
        if kind == "session.shutdown" and not self._has_records:
            found = [
                Message(number, "usage", time=time, model=model, tokens=self._news(model, as_dict(each)))
                for model, each in as_dict(data.get("modelMetrics")).items()
            ]
            self._output.clear()
            return found
        if kind == "tool.user_requested" and (command := as_dict(data.get("arguments")).get("command")):
            return [shell_command(number, command, time)]
        if kind not in _ROLES:
            return []
        text = text_of(data) or as_text(as_dict(data.get("error")).get("message"))
        message = Message(number, _ROLES[kind], text, as_text(data.get("reasoningText")), time=time)
        message.tool_calls = [tool_call(as_dict(each)) for each in as_list(data.get("toolRequests"))]
        message.model = as_text(data.get("model"))
        if line.get("agentId"):
            message.thread, message.is_aside = "subagent", True
        if "outputTokens" in data and not self._has_records:
            message.tokens = tokens_in(data)
            self._output[message.model] += message.tokens.output
        return [message]

    def _news(self, model: str, metrics: dict[str, Any]) -> Tokens:
        """Return the tokens that a shutdown's sums add for this model, except output, which the replies have.

        The sums may have run on from the last shutdown, or started again. They are taken to have run on if
        their output is nearer to that of all replies than to that of the replies since then.
        """
        before, latest = self._sums.get(model, Tokens()), self._output[model] or self._output[""]
        now = self._sums[model] = tokens_in(as_dict(metrics.get("usage")), input_has_cached=True)
        gained = Tokens(*(a - b for a, b in zip(now, before, strict=True)))
        has_run_on = min(gained) >= 0 and abs(gained.output - latest) <= abs(now.output - latest)
        return (gained if has_run_on else now)._replace(output=0)
