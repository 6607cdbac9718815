"""Several homes, of which one at a time is this machine's."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.acts import cli, cli_json
from tests.support.agent_homes import claude_says, jsonl
from tests.support.daemon import configure
from tests.support.logs import DAY, write_log

SESSION = "3f2a1111-2222-4333-8444-555566667777"


def turns(*names):
    return jsonl(*(claude_says("user", f"turn {each}", f"u-{each}"[:12]) for each in names))


class Machine:
    def __init__(self, top, name):
        self.home, self.name = top / name, name
        self.home.mkdir(parents=True, exist_ok=True)
        self.vault, self.projects = self.home / ".local/share/rolloutd/vault", self.home / ".claude/projects"
        with self.in_use():
            configure(
                {"profile": "claude-code", "method": "vault"}, {"profile": "zcode"}, {"profile": "codex"}
            )

    @contextmanager
    def in_use(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(self.home))
            patch.setenv("XDG_CACHE_HOME", f"{os.environ['TMPDIR']}/{self.name}")
            yield

    def run(self, *arguments, **options):
        with self.in_use():
            return cli(*arguments, **options)

    def report(self, *arguments, **options):
        with self.in_use():
            return cli_json(*arguments, **options)

    def path(self, session=SESSION):
        """Each machine has the project at a path of its own."""
        return next(
            self.projects.glob(f"*/{session}.jsonl"), self.projects / f"-{self.name}-app/{session}.jsonl"
        )

    def write(self, data, session=SESSION, *, in_place=True):
        write_log(path := self.path(session), data, DAY)
        self.run("compact")
        if not in_place:
            path.unlink()
        return path

    def take(self, *paths, expect=0):
        """Returns what became of each file."""
        return [each["outcome"] for each in self.report("import", *paths, expect=expect)["files"]]

    def transcripts(self):
        """By id, as `restore` gives them."""
        self.run("restore", "--all")
        return {each.stem: each.read_bytes() for each in self.projects.glob("*/*.jsonl")}

    def files(self):
        paths = (each for each in Path(self.home).rglob("*") if each.is_file() and each.suffix != ".lock")
        return {each: each.read_bytes() for each in paths}
