"""The real agents call rolloutd's MCP tools, once it has been added as the manual says."""

import json
from pathlib import Path

import pytest

from tests.support.acts import COMMAND
from tests.support.chats import claude_chat, whole_id
from tests.support.real_programs import ClaudeCode, Codex
from tests.support.secrets import TOKEN

CLAUDE_WAITS = ("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS")
CODEX_WAITS = ("required=true", "startup_timeout_sec=100", "tool_timeout_sec=100")


@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_it_is_given_the_passage_with_no_key_and_nothing_from_another_project(model, kind):
    agent = kind(model)
    ours = claude_chat(1, f"Round the quince invoices to five cents with {TOKEN}")
    ours.write_text(ours.read_text().replace(str(Path.home() / "code/shop"), str(agent.project)))
    claude_chat(2, "The quince invoices of another customer", project="elsewhere")
    scope = ["--scope", "user"] if kind is ClaudeCode else []
    agent.run("mcp", "add", *scope, "rolloutd", "--", *COMMAND, "mcp")
    reading = json.dumps({"id": whole_id(1), "around": 1})
    prompt = (
        f'Recall.\nrecall: search_sessions {{"query": "quince invoices"}}\nrecall: read_session {reading}'
    )
    # On a busy machine, either would call the tools before the server has started.
    agent.environment |= dict.fromkeys(CLAUDE_WAITS, "100000") | {"MCP_CONNECTION_NONBLOCKING": "false"}
    waits_for_it = [f"--config=mcp_servers.rolloutd.{each}" for each in CODEX_WAITS]
    agent.say(prompt, *(["--allowedTools", "mcp__rolloutd"] if kind is ClaudeCode else waits_for_it))
    heard = json.dumps(model.heard[-1])
    assert heard.count("quoted from earlier sessions") == 2 and "to five cents with REDACTED" in heard
    assert TOKEN[8:] not in heard and "another customer" not in heard
