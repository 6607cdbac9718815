"""Claude Code needs its transcripts to resume."""

from rolloutd.profiles.claude_code.conversation import read_messages, read_title
from rolloutd.profiles.claude_code.home import title_beside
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
    messages=read_messages,
    title=read_title,
    is_titled_late=True,
    title_beside=title_beside,
    to_delete="After `rolloutd enable claude-code`, `rolloutd rm` deletes those that you name.",
    opt_in="vault",
    remedy="Claude Code needs this file to resume; start a new session to stop it growing.",
)
