"""Structured logs, one line a record: `log.warning("job failed", extra={"fields": {"attempts": 3}})`."""

import json
import logging
import re
import sys
import traceback
from datetime import UTC, datetime
from typing import Literal

_BARE = re.compile(r"[\w./:@+,-]+")


def configure_logging(level: str, format: Literal["text", "json"]) -> None:
    """Sends the `recentd` logger and its children to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if format == "json" else _TextFormatter())
    logger = logging.getLogger("recentd")
    logger.handlers = [handler]
    logger.setLevel(level.upper())
    logger.propagate = False


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_fields(record), default=str)


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return " ".join(f"{key}={_quoted(value)}" for key, value in _fields(record).items() if value is not None)


def _fields(record: logging.LogRecord) -> dict[str, object]:
    time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields: dict[str, object] = {"time": time, "level": record.levelname.lower(), "event": record.getMessage()}
    for key, value in getattr(record, "fields", {}).items():
        fields.setdefault(key, round(value, 3) if isinstance(value, float) else value)
    if record.exc_info and record.exc_info[1]:
        fields["traceback"] = _outline(record.exc_info[1], set())
    return fields


def _quoted(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str, separators=(",", ":"))
    if _BARE.fullmatch(text):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _outline(error: BaseException, seen: set[int]) -> str:
    """The type of an error and where it rose. Never its message, which may quote a conversation."""
    seen.add(id(error))
    frames = [
        f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    text = f"{type(error).__name__} at {' < '.join(reversed(frames))}" if frames else type(error).__name__
    if isinstance(error, OSError) and isinstance(error.errno, int):
        text += f" (errno {error.errno})"
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for inner in (*members, error.__cause__ or error.__context__):
        if inner is not None and id(inner) not in seen:
            text += f"; from {_outline(inner, seen)}"
    return text
