"""Finds secrets in bytes, and overwrites them. No I/O."""
