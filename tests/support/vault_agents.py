"""Small sessions of Gemini CLI, Qwen Code, pi and Copilot CLI, in the shapes that the real programs write.

Each gives its files with their bytes, its own log first. Its response read 200 of 300 tokens from the cache.
"""

import json
from pathlib import Path

from tests.support.agent_homes import jsonl
from tests.support.logs import DAY, write_log

ID, OTHER_ID = "5e551041-aaaa-4bbb-8ccc-000000000001", "07e12345-aaaa-4bbb-8ccc-000000000002"
TIME, QUESTION, ANSWER = "2026-10-01T09:00:00.000Z", "Count the walruses", "There are nine"
COMMAND = {"command": "wc -l herd.txt"}


def project():
    return str(Path.home() / "app")


def written(folder, files):
    paths = {Path.home() / folder / name: data for name, data in files.items()}
    return {path: write_log(path, data, DAY) for path, data in paths.items()}


def remove_all(folder):
    """What stands in for the agent's cleanup, or the user's."""

    def remove(_log):
        for each in (Path.home() / folder).rglob("*"):
            if each.is_file():
                each.unlink()

    return remove


def gemini_says(kind, name, content, **more):
    return {"id": name, "timestamp": TIME, "type": kind, "content": content, **more}


def gemini_reply(name, text, **more):
    tokens = {"input": 300, "output": 5, "cached": 200, "thoughts": 2}
    return gemini_says("gemini", name, text, tokens=tokens, model="m", **more)


def gemini_header(session=ID):
    return {"sessionId": session, "projectHash": "0" * 64, "lastUpdated": TIME}


def gemini_document(messages, **more):
    return json.dumps(gemini_header() | {"messages": messages} | more, indent=2).encode()


def gemini_session(session=ID, name="app"):
    context = f"<session_context>\n- **Workspace Directories:**\n  - {project()}\n</session_context>"
    call = {"id": "c", "name": "run_shell_command", "args": COMMAND}
    chat = jsonl(
        gemini_header(session),
        gemini_says("user", "context", [{"text": context}]),
        gemini_says("user", "u", [{"text": QUESTION}]),
        gemini_reply(session, ANSWER),
        gemini_reply(session, ANSWER, toolCalls=[call]),
    )
    files = {
        f"chats/session-2026-10-01T09-00-{session[:8]}.jsonl": chat,
        f"tool-outputs/session-{session}/c.txt": b"9 herd.txt",
    }
    return written(f".gemini/tmp/{name}", files)


def qwen_line(kind, uuid, **more):
    return {"uuid": uuid, "parentUuid": None, "timestamp": TIME, "type": kind, "cwd": project(), **more}


def qwen_reply(uuid, *parts, **more):
    usage = {"promptTokenCount": 300, "cachedContentTokenCount": 200, "totalTokenCount": 307}
    return qwen_line(
        "assistant", uuid, message={"role": "model", "parts": parts}, usageMetadata=usage, **more
    )


def qwen_telemetry(uuid, **more):
    counts = {"input_token_count": 300, "cached_content_token_count": 200, "total_token_count": 307}
    event = {"event.name": "qwen-code.api_response", **counts, **more}
    return qwen_line("system", uuid, subtype="ui_telemetry", systemPayload={"uiEvent": event})


def qwen_session(session=ID):
    chat = jsonl(
        qwen_line("user", "u", message={"role": "user", "parts": [{"text": QUESTION}]}),
        qwen_telemetry(session),
        qwen_reply("a", {"text": ANSWER}, {"functionCall": {"name": "run_shell_command", "args": COMMAND}}),
    )
    files = {f"chats/{session}.jsonl": chat, f"subagents/{session}/agent-a.meta.json": b'{"depth": 0}'}
    return written(".qwen/projects/-app", files)


def pi_says(name, role, content, **more):
    said = {"role": role, "content": content, **more}
    return {"type": "message", "id": name, "timestamp": TIME, "message": said}


def pi_session(session=ID):
    reply = [{"type": "text", "text": ANSWER}, {"type": "toolCall", "name": "bash", "arguments": COMMAND}]
    chat = jsonl(
        {"type": "session", "version": 3, "id": session, "timestamp": TIME, "cwd": project()},
        pi_says("u", "user", QUESTION),
        pi_says(session, "assistant", reply, usage={"input": 100, "output": 7, "cacheRead": 200}),
    )
    return written(".pi/agent/sessions/--app--", {f"2026-10-01T09-00-00-000Z_{session}.jsonl": chat})


def copilot_event(kind, name, **data):
    return {"type": kind, "data": data, "id": name, "timestamp": TIME}


def copilot_session(session=ID):
    usage = {"inputTokens": 300, "outputTokens": 7, "cacheReadTokens": 200}
    call = {"name": "bash", "arguments": COMMAND}
    events = jsonl(
        copilot_event("session.start", "s", sessionId=session, context={"cwd": project()}),
        copilot_event("user.message", "u", content=QUESTION),
        copilot_event("session.usage_record", session, usage=usage),
        copilot_event("assistant.message", "a", content=ANSWER, toolRequests=[call]),
        copilot_event("session.shutdown", "e", modelMetrics={"m": {"usage": usage}}),
    )
    files = {"events.jsonl": events, "workspace.yaml": b"name: Count\nuser_named: false\n"}
    return written(f".copilot/session-state/{session}", files)


SESSIONS = {"gemini": gemini_session, "qwen": qwen_session, "pi": pi_session, "copilot": copilot_session}
