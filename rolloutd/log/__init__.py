"""Reads and changes one log.

`reading` opens its files and never changes them, and `writing` changes them under a lock.
"""
