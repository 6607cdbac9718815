"""Reads a session: its names, its files and its history. Nothing here writes."""
