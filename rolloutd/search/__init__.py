"""Searches the logs, with the help of an SQLite index that caches what is in each.

The logs can always rebuild the index, and no answer depends on it.
"""
