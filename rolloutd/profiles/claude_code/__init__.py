"""Claude Code needs its transcripts to resume."""

from rolloutd.profiles.later import later
from rolloutd.profiles.profile import Profile

PROFILE = Profile(
    "claude-code",
    "Claude Code",
    home=".claude",
    home_variable="CLAUDE_CONFIG_DIR",
    folder="projects",
    recursive=True,
    signature=(b'"parentUuid":',),
    observe_only=True,
    has_companions=True,
    messages=later("claude_code.conversation", "read_messages"),
    title=later("claude_code.conversation", "read_title"),
    is_titled_late=True,
    title_beside=later("claude_code.home", "title_beside"),
    to_delete="After `rolloutd enable claude-code`, `rolloutd rm` deletes those that you name.",
    opt_in="vault",
    remedy="Claude Code needs this file to resume; start a new session to stop it growing.",
)
