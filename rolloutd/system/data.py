"""Where rolloutd keeps data of its own."""

import os
import sys


def data_folder() -> str:
    """Every reader asks this, so it does without platformdirs and the time to import that."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    chosen = os.environ.get("XDG_DATA_HOME", "")
    return f"{chosen if os.path.isabs(chosen) else os.path.expanduser(usual)}/rolloutd"
