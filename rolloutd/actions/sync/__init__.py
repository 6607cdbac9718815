"""Keeps machines level, and backs each up, through a folder that they share. `run` is the way in."""
