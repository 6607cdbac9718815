"""Decides what should happen to sessions: their facts, the pure plan, and estimates. Nothing here writes."""
