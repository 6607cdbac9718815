"""Where ZCode keeps its logs. It does not read `ZCODE_HOME`; only other people's tools do."""

import os
from contextlib import suppress
from pathlib import Path

from rolloutd.profiles.jsonline import as_dict, as_text, load_object

STORAGE_VARIABLE = "ZCODE_STORAGE_DIR"


def log_folders() -> list[Path]:
    """The one that it writes to, and the usual one if logs from before a move may lie there."""
    usual = Path.home() / ".zcode/cli/rollout"
    root = Path(os.path.expanduser(os.environ.get(STORAGE_VARIABLE, "").strip() or _configured_root()))
    if not root.is_absolute():
        return [usual]
    moved = (root if root.name == "cli" else root / "cli") / "rollout"
    return [moved, usual] if os.path.isdir(usual) else [moved]


def _configured_root() -> str:
    with suppress(OSError):
        settings = load_object((Path.home() / ".zcode/cli/config.json").read_bytes(), exact=False) or {}
        return as_text(as_dict(settings.get("storage")).get("dir")).strip().replace("\0", "")
    return ""
