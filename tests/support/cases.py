"""A small session of each agent, with each way of keeping it. A new agent or method adds a line to CASES."""

import shutil
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tests.support.acts import cli
from tests.support.agent_homes import claude_session, clean_up, rollout
from tests.support.daemon import configure
from tests.support.logs import DAY, conversation, workload, write_log
from tests.support.transcripts import TRANSCRIPT
from tests.support.vault_agents import ANSWER, SESSIONS, remove_all


def one_file(place, lines):
    def write():
        return {(path := Path.home() / place): write_log(path, lines(), idle_for=8 * DAY)}

    return write


class Case(NamedTuple):
    agent: str
    method: str
    write: Callable  # gives each of the session's files with its bytes, its own log first
    phrase: str  # which the session holds
    may_delete: bool = True
    afterwards: Callable = lambda log: None  # what the agent does to a session that is kept
    steps: Callable = count  # gives the changes at which to inject a fault

    def start(self):
        """In an empty home."""
        for each in Path.home().iterdir():
            shutil.rmtree(each)
        files = self.write()
        place = {"path": next(iter(files)).parent} if self.agent == "generic" else {}
        method = {} if self.method == "offload" else {"method": self.method}
        configure({"profile": self.agent, **place, **method})
        return next(iter(files)), files

    def keep(self, log, expect=0):
        return cli(*(["offload", log, "--yes"] if self.method == "offload" else ["compact"]), expect=expect)

    def kept(self):
        log, files = self.start()
        self.keep(log)
        self.afterwards(log)
        return log, files


def _in_vault(agent, folder, phrase, first_step):
    """Claude Code's case tries every step of this store. To save time, each of these tries every ninth."""
    steps = partial(count, first_step, 9)
    return Case(agent, "vault", SESSIONS[agent], phrase, afterwards=remove_all(folder), steps=steps)


_idle_enough_to_pack = partial(claude_session, idle_for=3 * DAY)
_zcode = one_file(".zcode/cli/rollout/model-io-a.jsonl", lambda: conversation(12))
_generic = one_file("logs/a.jsonl", lambda: conversation(12))
_magic_agent = one_file(".magic-agent/sessions/a.jsonl", lambda: workload("magic-agent", 300))
_pi_desktop = one_file(".pi-desktop/sessions/a.jsonl", lambda: TRANSCRIPT)
CASES = [
    Case("zcode", "lean", _zcode, "message 7"),
    Case("zcode", "empty", _zcode, "message 7"),
    Case("generic", "lean", _generic, "message 7"),
    Case("magic-agent", "lean", _magic_agent, "item_revision"),
    Case("codex", "native", lambda: dict([rollout()]), "question 7", may_delete=False),
    Case("claude-code", "vault", claude_session, "output with no newline", afterwards=clean_up),
    Case("claude-code", "vault", _idle_enough_to_pack, "output with no newline", afterwards=clean_up),
    _in_vault("gemini", ".gemini", "9 herd.txt", 0),
    _in_vault("qwen", ".qwen", "depth", 2),
    _in_vault("pi", ".pi", ANSWER, 4),
    _in_vault("copilot", ".copilot", "user_named", 6),
    Case("pi-desktop", "offload", _pi_desktop, "汉", may_delete=False),
]
