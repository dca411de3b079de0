"""One exception type per error code."""

from typing import Any, ClassVar


class RecentdError(Exception):
    """The base of every error that the daemon reports."""

    code: ClassVar[str] = "error"

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = details or {}


class BadRequest(RecentdError):
    """The request is malformed. Nothing was stored."""

    code = "bad_request"


class TooLarge(RecentdError):
    """The request is past a stated limit. Nothing was stored."""

    code = "too_large"


class NotFound(RecentdError):
    """The conversation or `seq` does not exist."""

    code = "not_found"


class Conflict(RecentdError):
    """The key was used for other messages, or the name to create is taken."""

    code = "conflict"


class Stale(RecentdError):
    """`sync` left out messages on the strength of a cursor that no longer holds. Send the whole list."""

    code = "stale"


class CannotFit(RecentdError):
    """The system messages, pins and overhead leave no room. Any messages in the request were stored."""

    code = "cannot_fit"


class SummaryFailed(RecentdError):
    """`compact` got no acceptable summary. Nothing changed."""

    code = "summary_failed"


class StorageFailed(RecentdError):
    """The disk refused the operation. Retry with the same key once it has recovered."""

    code = "storage_failed"


class Unavailable(RecentdError):
    """The daemon or its database cannot be reached just now. Safe to retry with the same key."""

    code = "unavailable"


class Overloaded(RecentdError):
    """The daemon has as many connections or queued bytes as it takes. Nothing was stored."""

    code = "overloaded"


class Internal(RecentdError):
    """A fault in the daemon. The conversation restarts from disk."""

    code = "internal"


ERRORS_BY_CODE = {error.code: error for error in RecentdError.__subclasses__()}
