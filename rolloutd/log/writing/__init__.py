"""Holds all the code that writes to a log.

`executor.advance` is the way in, and docs/design.md gives the order of writes.
"""
