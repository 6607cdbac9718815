"""Keeps a log's history in an archive beside it, and leaves a smaller file under its name."""
