"""Keeps an idle Codex log as the `.jsonl.zst` that Codex reads itself."""
