"""Writes the daemon's own log, which has names, sizes and causes, but never text from an agent's log."""

import logging
import os
import sys
import traceback
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from rolloutd.errors import RolloutdError, explain
from rolloutd.text import printable, to_json

# structlog loads rich and pygments for tracebacks that we never print, at a cost of 8 MB for months.
_HIDDEN = [name for name in ("rich", "better_exceptions") if name not in sys.modules]
sys.modules.update(dict.fromkeys(_HIDDEN))  # type: ignore[arg-type]
try:
    import structlog
finally:
    for _name in _HIDDEN:
        del sys.modules[_name]

_LOG_FILE_SIZE = 2 << 20

log = structlog.get_logger()


def _as_text(_logger: object, _method: str, event: MutableMapping[str, Any]) -> str:
    start = f"{event.pop('timestamp', '')} {event.pop('level'):<7} {event.pop('event')}".lstrip()
    return " ".join([printable(start), *(f"{key}={to_json(value)}" for key, value in event.items())])


def _as_json(_logger: object, _method: str, event: MutableMapping[str, Any]) -> str:
    return to_json(event)


def configure_log(file: Path | None, as_json: bool) -> None:
    """Send the daemon's log to this file, which is rotated by size, or else to standard error."""
    handler: logging.Handler = logging.StreamHandler()
    if file:
        from logging.handlers import RotatingFileHandler

        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        handler = RotatingFileHandler(file, maxBytes=_LOG_FILE_SIZE, backupCount=1, encoding="utf-8")
    logging.raiseExceptions = False  # a full disk must not stop the work that frees it
    sink = logging.Logger("rolloutd")
    sink.addHandler(handler)
    processors: list[structlog.typing.Processor] = [structlog.processors.add_log_level]
    if file or as_json or "JOURNAL_STREAM" not in os.environ:
        processors.append(structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%SZ"))
    structlog.configure([*processors, _as_json if as_json else _as_text], logger_factory=lambda: sink)


def log_failure(event: str, error: Exception, **context: object) -> str:
    """Log an error, and return the message that was logged for it."""
    if isinstance(error, OSError | RolloutdError):
        message = explain(error)
    else:
        # The error's own text could quote a log, so give only its kind and place.
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = (
            f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}. This is a bug; "
            "please report it."
        )
    log.error(event, error=message, **context)
    return message
