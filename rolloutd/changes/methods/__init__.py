"""`method.py` has the interface that each store's writing half implements."""

from importlib import import_module


def __getattr__(name: str) -> object:
    """`METHODS` was released under this name."""
    if name != "METHODS":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("rolloutd.stores.methods").METHODS
