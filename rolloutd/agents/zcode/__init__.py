"""Describes ZCode, whose diagnostic log has a line for each model request, with the conversation so far.

The parser is slow to import, and most commands need none of it, so it is imported where it is used.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from rolloutd.agents.agent import Agent, Limits, Writing
from rolloutd.agents.conversation.messages import Message
from rolloutd.agents.lean_form import LeanForm, Spool
from rolloutd.agents.live import setting_in
from rolloutd.units import GiB, MiB

_STORAGE_VARIABLE = "ZCODE_STORAGE_DIR"  # ZCode does not read ZCODE_HOME; only other people's tools do.
# This finds the last key of a line that overwrote a full log. Inside a string, its quotes would be escaped.
_RESET = rb'"modelIOReset": ?\{[^{}]*"previousFileBytes": ?(\d{1,18})[,}][^{}]*\}?\}\r?\n\Z'


class ZCode(Agent):
    def variables(self) -> tuple[str, ...]:
        return (self.home_variable, _STORAGE_VARIABLE)

    def configured_folders(self) -> list[Path]:
        """Return the folder that ZCode writes to, and the usual one if older logs may still lie there."""
        usual = Path.home() / self.home / self.folder
        root = Path(os.path.expanduser(os.environ.get(_STORAGE_VARIABLE, "").strip() or _configured_root()))
        if not root.is_absolute():
            return [usual]
        moved = (root if root.name == "cli" else root / "cli") / "rollout"
        return [moved, usual] if os.path.isdir(usual) else [moved]

    def folders_of_other_builds(self) -> list[Path]:
        return [Path.home() / ".zcode-beta" / self.folder]

    def read_messages(self, lines: Iterable[bytes]) -> Iterator[Message]:
        from rolloutd.agents.zcode.conversation import read_messages

        return read_messages(lines)

    def opening_of(self, lines: list[bytes]) -> str:
        from rolloutd.agents.zcode.conversation import read_title

        return read_title(lines)


def _configured_root() -> str:
    return setting_in(Path.home() / ".zcode/cli/config.json", "storage", "dir")


def _lean_form(spool: Spool) -> LeanForm:
    from rolloutd.agents.zcode.lean import ZCodeLean

    return ZCodeLean(spool)


def _is_in_default_mode(line: bytes) -> bool:
    """Return whether ZCode wrote this line in its default mode, where it holds only some messages."""
    return b'"messagesKind":' in line and b'"sdkMessages":' not in line


def _size_before_reset(end_of_first_line: bytes) -> int | None:
    """Return the size of the log that ZCode overwrote with this first line, or None if it overwrote none."""
    return int(match[1]) if (match := re.search(_RESET, end_of_first_line)) else None


AGENT = ZCode(
    "zcode",
    "ZCode",
    home=".zcode",
    home_variable="ZCODE_HOME",
    folder="cli/rollout",
    pattern="model-io-*.jsonl",
    named_uniquely=True,
    signature=(b'"completedAt"', b'"requestId"', b'"request"'),
    cleanup="overwrites long logs and deletes old ones",
    quoted_in=(
        *("cli/exec/*", "cli/log/*", "cli/debug/*", "cli/agents/*", "cli/artifacts/*", "cli/rollout/*"),
        *("logs/*", "v2/logs/*", "v2/dev/*"),
    ),
    limits=Limits(max_file_size=256 * MiB, max_dir_size=2 * GiB),
    writing=Writing(
        _lean_form,
        names_its_project=False,
        reset_size=64 * MiB,
        is_bounded=_is_in_default_mode,
        size_before_reset=_size_before_reset,
    ),
)
