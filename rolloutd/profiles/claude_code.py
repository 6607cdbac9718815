"""Claude Code needs its transcripts to resume."""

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
    opt_in="vault",
    remedy="Claude Code needs this file to resume; start a new session to stop it growing.",
)
