"""The real agents, with a made-up key, where nothing but loopback can be reached."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import tomlkit

INSTALLED_IN = os.environ.get("REAL_AGENTS")


def why_unavailable():
    if not INSTALLED_IN:
        return "needs the real agents, which tests/real_agents/run installs"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through tests/real_agents/run"
    return ""


class Program:
    def __init__(self, pattern, model, **variables):
        self.model, self.project = model, Path.home() / "project"
        self.project.mkdir(exist_ok=True)
        self._path = next(Path(INSTALLED_IN, "node_modules").glob(pattern))
        basics = {
            "HOME": str(Path.home()),
            "TMPDIR": tempfile.mkdtemp(dir=Path.home()),
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
        }
        self.environment = basics | {"SHELL": "/bin/bash"} | variables

    def start(self, *arguments, stderr=subprocess.PIPE):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        return subprocess.Popen(
            [self._path, *arguments], cwd=self.project, env=self.environment, text=True, **pipes
        )

    def run(self, *arguments):
        with self.start(*arguments) as running:
            try:
                output, errors = running.communicate("", timeout=120)
            finally:
                running.kill()
        assert running.returncode == 0, output + errors
        return output

    def resume_through_rolloutd(self, *arguments, terminal=None):
        """`rolloutd resume`, from another folder and with this program on the PATH."""
        folders = f"{self._path.parent}:{self.environment['PATH']}"
        environment = self.environment | {"PATH": folders, "TERM": "xterm"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal or subprocess.DEVNULL)
        command = [sys.executable, "-m", "rolloutd", "resume", *arguments]
        return subprocess.Popen(command, cwd=Path.home(), env=environment, start_new_session=True, **streams)

    @contextmanager
    def undone(self):
        """Whatever it writes meanwhile is taken back."""
        copy = shutil.copytree(self.home, Path.home() / "copy", symlinks=True)
        yield
        shutil.rmtree(self.home)
        copy.rename(self.home)


class Codex(Program):
    EXEC = ("exec", "--json", "--skip-git-repo-check")

    def __init__(self, model):
        super().__init__("@openai/codex-linux-*/vendor/*/bin/codex", model, MADE_UP_KEY="none")
        self.home = Path.home() / ".codex"
        self.home.mkdir(exist_ok=True)
        provider = {
            "name": "local",
            "base_url": f"{model.url}/v1",
            "env_key": "MADE_UP_KEY",
            "wire_api": "responses",
        }
        off = ("apps", "plugins", "shell_snapshot", "daemon_auto_start", "daemon_updates")
        settings = {
            "model": "scripted",
            "model_provider": "local",
            "approval_policy": "never",
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": dict.fromkeys(off, False),
            "model_providers": {"local": provider},
        }
        (self.home / "config.toml").write_text(tomlkit.dumps(settings))

    def say(self, *arguments):
        """A prompt, after `resume ID` or `fork ID` if wanted. Returns the thread's id."""
        return json.loads(self.run(*self.EXEC, *arguments).partition("\n")[0])["thread_id"]

    def rollouts(self, thread=""):
        return sorted(self.home.glob(f"*sessions/**/rollout-*{thread}.jsonl*"))

    def conversation(self):
        """What the model was last sent, without what differs from run to run."""
        varying = {"id", "internal_chat_message_metadata_passthrough"}
        return [{key: each[key] for key in each.keys() - varying} for each in self.model.heard[-1]["input"]]

    @contextmanager
    def app_server(self):
        """Gives a function that calls a method, as the desktop app does."""

        def call(method, **params):
            number = next(numbers)
            server.stdin.write(json.dumps({"id": number, "method": method, "params": params}) + "\n")
            server.stdin.flush()
            reply = next(each for each in map(json.loads, server.stdout) if each.get("id") == number)
            assert "result" in reply, reply
            return reply["result"]

        numbers = count()
        with self.start("app-server", stderr=subprocess.DEVNULL) as server:
            try:
                call("initialize", clientInfo={"name": "rolloutd-tests", "version": "1"})
                yield call
                server.communicate(timeout=60)
            finally:
                server.kill()


class ClaudeCode(Program):
    def __init__(self, model):
        variables = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "none", "DISABLE_AUTOUPDATER": "1"}
        super().__init__(
            "@anthropic-ai/claude-code-linux-*/claude",
            model,
            CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING="1",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            **variables,
        )
        self.home = Path.home() / ".claude"

    def say(self, prompt, *arguments):
        """Returns the session's id."""
        allowed = "--permission-mode", "default", "--allowedTools", "Bash,Agent,Write"
        return json.loads(self.run("-p", prompt, "--output-format", "json", *allowed, *arguments))[
            "session_id"
        ]

    def rewind(self, session, turn):
        """Put the project's files back as they were before the user's turn with this uuid."""
        self.run("-p", "--resume", session, "--rewind-files", turn)


class Scripted(Program):
    """One that takes a prompt after `-p`, and a session's id after `RESUME`."""

    RESUME, MESSAGES, VARYING = "--resume", "messages", ""

    def arguments(self, prompt):
        return ["-p", prompt, *self.OPTIONS]

    def say(self, prompt, *arguments):
        return self.run(*arguments, *self.arguments(prompt))

    def conversation(self):
        """What the model was first sent with "And now?", without what differs from run to run."""
        sent = (json.dumps(each[self.MESSAGES], indent=1) for each in self.model.heard)
        return re.sub(self.VARYING, "", next(each for each in sent if "And now?" in each))

    def _write_settings(self, name, settings):
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(json.dumps(settings))


class Gemini(Scripted):
    NAME, OPTIONS = "gemini", ("--yolo", "--model", "gemini-2.5-pro")
    MESSAGES = "contents"

    def __init__(self, model):
        variables = {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "none"}
        super().__init__(".bin/gemini", model, GEMINI_CLI_TRUST_WORKSPACE="true", **variables)
        self.home = Path.home() / ".gemini"
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        self._write_settings("settings.json", settings)


class Qwen(Scripted):
    NAME, OPTIONS = "qwen", ("--yolo",)

    def __init__(self, model):
        variables = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "none"}
        super().__init__(".bin/qwen", model, OPENAI_MODEL="scripted", **variables)
        self.home = Path.home() / ".qwen"
        settings = {
            "security": {"auth": {"selectedType": "openai"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        self._write_settings("settings.json", settings)


class Pi(Scripted):
    NAME, RESUME, OPTIONS = "pi", "--session", ("--provider", "local", "--model", "scripted")

    def __init__(self, model):
        super().__init__(".bin/pi", model, PI_OFFLINE="1")
        self.home = Path.home() / ".pi/agent"
        provider = {
            "baseUrl": f"{model.url}/v1",
            "api": "openai-completions",
            "apiKey": "none",
            "models": [{"id": "scripted"}],
        }
        self._write_settings("models.json", {"providers": {"local": provider}})


class Copilot(Scripted):
    NAME, OPTIONS = "copilot", ("--allow-all", "--no-auto-update")
    VARYING = r"(?<=<current_datetime>)[^<]*(?=</current_datetime>\\n\\nAnd now)"

    def __init__(self, model):
        variables = {"COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1", "COPILOT_MODEL": "scripted"}
        super().__init__("@github/copilot-linux-*/copilot", model, COPILOT_OFFLINE="true", **variables)
        self.home = Path.home() / ".copilot"

    def call(self, *requests):
        """Each is a method and its parameters, as its SDK sends them. Returns the last one's result."""
        command = [self._path, "--headless", "--stdio", "--no-auto-update"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.project, env=self.environment, **pipes) as server:
            try:
                for number, (method, params) in enumerate(requests):
                    body = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
                    server.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
                    server.stdin.flush()
                    reply = {}
                    while reply.get("id") != number or "method" in reply:
                        size = int(server.stdout.readline().partition(b":")[2])
                        reply = json.loads(server.stdout.read(size + 2))
                    assert "result" in reply, reply
                return reply["result"]
            finally:
                server.kill()
