"""Keeps machines' sessions in sync, and backs each up, through a shared folder. `run` is the way in."""
