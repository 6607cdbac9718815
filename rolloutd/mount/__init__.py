"""Implements `rolloutd mount`, which shows each session, read-only, as the full file that the agent wrote."""
