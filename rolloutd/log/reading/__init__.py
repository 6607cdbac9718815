"""Reads one log: its names, its files, its history and the facts about it. Nothing here writes."""
