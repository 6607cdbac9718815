"""A heavy user's Codex and Claude Code sessions, in the shapes that the real programs write.

The text is cut from the comments and code of this Python's own library, so it compresses and indexes like
the real thing. A third of the sessions are Codex's. Every fifth of Claude Code's has two side files.
"""

import json
import os
import random
import re
import sysconfig
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

DAY = 86400


class Writer:
    def __init__(self, home, seed):
        self.home, self.random = home, random.Random(seed)
        modules = sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py"))
        modules = [each for each in modules if "site-packages" not in each.parts]
        self.code = "".join(each.read_text(errors="replace") for each in modules)
        self.prose = " ".join(" ".join(re.findall(r"(?m)^ *# ([A-Z][\w ,.']{25,})$", self.code)).split())

    def excerpt(self, text, size):
        at = self.random.randrange(len(text) - size)
        return text[at : at + size]

    def new_id(self):
        return str(uuid.UUID(bytes=self.random.randbytes(16), version=4))

    def exchanges(self, count):
        """What was asked, what was run, what that printed, and the answer."""
        for _ in range(count):
            printed = self.excerpt(self.code, min(50_000, round(self.random.expovariate(1 / 4500)) + 50))
            asked, answer = (
                self.excerpt(self.prose, self.random.randint(*sizes)) for sizes in ((40, 300), (100, 900))
            )
            yield asked, f"rg -n {self.excerpt(self.prose, 12)!r} src", printed, answer

    def claude_lines(self, about, count):
        parent = None
        for asked, command, printed, answer in self.exchanges(count):
            call = {"type": "tool_use", "id": self.new_id(), "name": "Bash", "input": {"command": command}}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": printed}
            for role, content in (
                ("user", asked),
                ("assistant", [call]),
                ("user", [result]),
                ("assistant", [{"type": "text", "text": answer}]),
            ):
                message = {"role": role, "content": content}
                if role == "assistant":
                    usage = {"input_tokens": self.random.randrange(4000), "output_tokens": len(answer) // 4}
                    message |= {"id": f"msg_{self.new_id()}", "model": "claude-sonnet-4-5", "usage": usage}
                line = {
                    "parentUuid": parent,
                    **about,
                    "type": role,
                    "message": message,
                    "uuid": (parent := self.new_id()),
                }
                yield line | ({"toolUseResult": {"stdout": printed}} if content == [result] else {})

    def codex_lines(self, about, count):
        def line(kind, **payload):
            return {"timestamp": about["timestamp"], "type": kind, "payload": payload}

        yield line("session_meta", id=about["sessionId"], cwd=about["cwd"], cli_version="0.177.3")
        total = {"input_tokens": 0, "output_tokens": 0}
        for asked, command, printed, answer in self.exchanges(count):
            last = {"input_tokens": self.random.randrange(1, 4000), "output_tokens": len(answer) // 4}
            total = {key: total[key] + last[key] for key in total}
            yield line("turn_context", cwd=about["cwd"], model="gpt-5-codex")
            yield line(
                "response_item", type="message", role="user", content=[{"type": "input_text", "text": asked}]
            )
            yield line(
                "response_item",
                type="function_call",
                name="exec_command",
                arguments=json.dumps({"cmd": command}),
            )
            yield line("response_item", type="function_call_output", output=printed)
            yield line(
                "response_item",
                type="message",
                role="assistant",
                content=[{"type": "output_text", "text": answer}],
            )
            yield line(
                "event_msg", type="token_count", info={"total_token_usage": total, "last_token_usage": last}
            )

    def session(self, number, turns):
        moment = time.time() - self.random.uniform(8, 200) * DAY
        date, name = datetime.fromtimestamp(moment, UTC), self.new_id()
        about = {
            "cwd": f"{self.home}/src/app{number % 40}",
            "sessionId": name,
            "timestamp": f"{date:%FT%T}.000Z",
        }
        count = 1 + round(self.random.expovariate(1 / turns))
        project = self.home / ".claude/projects" / re.sub(r"\W", "-", about["cwd"])
        if number % 3 == 0:
            files = {
                self.home
                / f".codex/sessions/{date:%Y/%m/%d/rollout-%FT%H-%M-%S}-{name}.jsonl": self.codex_lines(
                    about, count
                )
            }
        else:
            files = {project / f"{name}.jsonl": self.claude_lines(about, count)}
            if number % 5 == 0:
                files[project / name / f"subagents/agent-{name[:7]}.jsonl"] = self.claude_lines(
                    about | {"isSidechain": True}, 3
                )
                files[project / name / "tool-results/out.txt"] = [self.excerpt(self.code, 20_000)]
        for path, lines in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in lines))
            os.utime(path, (moment, moment))
        return next(iter(files))


def write_history(home, sessions, turns=40, seed=1):
    writer = Writer(home, seed)
    for number in range(sessions):
        writer.session(number, turns)


def write_real_shape(home, sessions, turns):
    """Write Claude Code sessions as real ones are: with tiny subagent logs, and reading the same
    files again.
    """
    writer = Writer(home, 1)
    writer.code = writer.excerpt(writer.code, 1 << 20)
    for number in range(sessions):
        transcript = writer.session(3 * number + 1, turns)
        about = {"isSidechain": True, "sessionId": transcript.stem, "type": "user"}
        for _ in range(2):
            warm_up = about | {"message": {"role": "user", "content": "Warmup"}, "uuid": writer.new_id()}
            path = transcript.with_name(f"agent-{writer.new_id()[:8]}.jsonl")
            path.write_text(json.dumps(warm_up, separators=(",", ":")) + "\n")
            os.utime(path, (transcript.stat().st_mtime,) * 2)
