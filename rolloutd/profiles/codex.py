"""Codex needs its rollouts to resume, and its forks point into them by byte offset."""

from rolloutd.profiles.profile import Profile

PROFILE = Profile(
    "codex",
    "Codex",
    home=".codex",
    home_variable="CODEX_HOME",
    folder="sessions",
    pattern="rollout-*.jsonl",
    recursive=True,
    signature=(b'"type":"session_meta"',),
    observe_only=True,
    remedy="Codex needs this file to resume; start a new session to stop it growing.",
)
