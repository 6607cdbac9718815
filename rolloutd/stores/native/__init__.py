"""Keeps an idle Codex rollout as the `.jsonl.zst` that Codex reads itself."""
