"""A model for the real programs to talk to, on loopback.

A prompt's lines script it: `shell: COMMAND`, `delegate: PROMPT`, `sql: QUERY` and `write: FILE TEXT` each
become one tool call, in turn. So does `recall: TOOL JSON`, for one of rolloutd's own MCP tools.
"""

import json
import re
import secrets
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def next_order(turns):
    """`turns` has the text of each of the user's messages, and None for each tool's result."""
    last = max(index for index, each in enumerate(turns) if each is not None)
    orders = re.findall(r"^(shell|delegate|sql|write|recall): (.*)", turns[last], re.MULTILINE)[
        len(turns) - last - 1 :
    ]
    return orders[0] if orders else ("", "")


def words(content):
    return content if isinstance(content, str) else "\n".join(each.get("text", "") for each in content)


def answer_codex(request, serial):
    heard = [each for each in request["input"] if each.get("role") == "user" or "output" in each]
    order, command = next_order([None if "output" in each else words(each["content"]) for each in heard])
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": f"Done {serial}"}],
    }
    if command:
        arguments = json.dumps({"cmd": command, "login": False})
        item = {"type": "function_call", "name": "exec_command", "call_id": serial, "arguments": arguments}
    if order == "recall":
        name, given = command.split(" ", 1)
        item |= {"namespace": "mcp__rolloutd", "name": name, "arguments": given}
    usage = {
        "input_tokens": 300,
        "input_tokens_details": {"cached_tokens": 200},
        "output_tokens": 7,
        "total_tokens": 307,
    }
    return [
        ("response.created", {"response": {"id": serial}}),
        ("response.output_item.done", {"item": item}),
        ("response.completed", {"response": {"id": serial, "usage": usage}}),
    ]


def answer_claude(request, serial):
    heard = [each["content"] for each in request["messages"] if each["role"] == "user"]
    order, text = next_order([None if '"tool_use_id"' in json.dumps(each) else words(each) for each in heard])
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": f"Done {serial}"})]
    if calls := bool(order and request.get("tools")):
        task = {"description": "Help", "prompt": text, "subagent_type": "general-purpose"}
        file = dict(zip(("file_path", "content"), text.split(" ", 1), strict=False))
        tools = {"shell": ("Bash", {"command": text}), "write": ("Write", file)}
        if order == "recall":
            tools[order] = f"mcp__rolloutd__{file['file_path']}", json.loads(file["content"])
        name, given = tools.get(order, ("Agent", task))
        call = {"type": "tool_use", "id": f"toolu_{serial}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(given)}))
    usage = {
        "input_tokens": 50,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 30,
        "output_tokens": 7,
    }
    opening = {
        "id": f"msg_{serial}",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": usage,
    }
    events = [("message_start", {"message": opening | {"type": "message"}})]
    for index, (block, delta) in enumerate(blocks):
        steps = {"start": {"content_block": block}, "delta": {"delta": delta}, "stop": {}}
        events += [(f"content_block_{step}", {"index": index, **rest}) for step, rest in steps.items()]
    closing = {"delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    return [*events, ("message_delta", closing), ("message_stop", {})]


def answer_chat(request, serial):
    """OpenAI's chat completions, which Qwen Code, pi and Copilot CLI take."""
    heard = [each for each in request["messages"] if each["role"] in ("user", "tool")]
    order, text = next_order([None if each["role"] == "tool" else words(each["content"]) for each in heard])
    offered = [each["function"]["name"] for each in request.get("tools", ())]
    delta = {"role": "assistant", "content": f"Done {serial}"}
    if call := tool_call(order, text, offered):
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{serial}", "type": "function", "function": function}]
    usage = {
        "prompt_tokens": 300,
        "prompt_tokens_details": {"cached_tokens": 200},
        "completion_tokens": 7,
        "total_tokens": 307,
    }
    about = {"id": serial, "model": request["model"], "created": 1}
    ending = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    if not request.get("stream"):
        return about | {"object": "chat.completion", "choices": [ending | {"message": delta}], "usage": usage}
    about["object"] = "chat.completion.chunk"
    chunks = [{"choices": [{"index": 0, "delta": delta}]}, {"choices": [ending], "usage": usage}]
    return [*((None, about | each) for each in chunks), (None, "[DONE]")]


def answer_gemini(request, serial):
    heard = [each["parts"] for each in request["contents"] if each["role"] == "user"]
    order, text = next_order([None if "functionResponse" in each[0] else words(each) for each in heard])
    offered = [each["name"] for tool in request.get("tools", ()) for each in tool["functionDeclarations"]]
    parts = [{"text": f"Done {serial}"}]
    if call := tool_call(order, text, offered):
        parts.append({"functionCall": {"name": call[0], "args": call[1]}})
    usage = {
        "promptTokenCount": 300,
        "cachedContentTokenCount": 200,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 2,
        "totalTokenCount": 307,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return [(None, {"candidates": [candidate], "usageMetadata": usage, "responseId": serial})]


def tool_call(order, text, offered):
    """The name and input of whichever offered tool carries out the order."""
    task = {"description": "Help", "prompt": text}
    tools = {
        "shell": {
            "run_shell_command": {"command": text},
            "bash": {"command": text, "description": "Run it"},
        },
        "delegate": {
            "invoke_agent": {"agent_name": "generalist", "prompt": text},
            "agent": task | {"subagent_type": "general-purpose", "run_in_background": False},
            "task": task | {"agent_type": "general-purpose", "name": "helper"},
        },
        "sql": {"sql": {"query": text, "description": "Note it"}},
        "": {"complete_task": {"result": {"response": "Done"}}},  # with which Gemini's subagents must end
    }
    return next((each for each in tools[order].items() if each[0] in offered), None)


ANSWERS = {
    "responses": answer_codex,
    "messages": answer_claude,
    "completions": answer_chat,
    "streamGenerateContent": answer_gemini,
}


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, ValueError):  # the soak kills its clients
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = ANSWERS.get(re.findall(r"[/:](\w+)", self.path)[-1])
            serial = secrets.token_hex(8)
            events = answer(request, serial) if answer else []
            is_whole = isinstance(events, dict)
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json" if is_whole else "text/event-stream")
            self.send_header("request-id", serial)
            self.end_headers()
            if answer:
                self.server.heard.append(request)
                self.wfile.write((json.dumps(events) if is_whole else "".join(map(sent, events))).encode())

    def log_message(self, *_):
        pass


def sent(event):
    kind, data = event
    if kind:
        return f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n"
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


@contextmanager
def serving():
    """Gives a server with a `url`, and the requests that it has `heard`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()
