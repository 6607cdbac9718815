"""A source and its archive as one session: reading it, and every change to it.

The daemon and the one-shot commands both work through this package. docs/design.md derives the order of
its writes from the promises.
"""
