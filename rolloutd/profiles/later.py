"""Most commands read no conversation and make no lean file, so they need not import what does."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def later(module: str, name: str) -> Callable[..., Any]:
    """That function or class of a module under `profiles`, imported at its first call."""
    return lambda *arguments: getattr(import_module(f"{__package__}.{module}"), name)(*arguments)
