"""Keeps a copy of each of a session's files where the agent's own cleanup cannot reach."""
