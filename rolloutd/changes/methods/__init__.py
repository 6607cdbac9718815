"""The ways of shrinking a session."""
