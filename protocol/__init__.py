"""The wire protocol and its clients."""

from recentd.protocol.client.asynchronous import AsyncClient, AsyncWatch
from recentd.protocol.client.blocking import Client, Conversation, Watch
from recentd.protocol.client.context import Context
from recentd.protocol.client.conversation import AsyncConversation
from recentd.protocol.client.tools import HISTORY_TOOL_NAMES, history_tools
from recentd.protocol.errors import (
    BadRequest,
    CannotFit,
    Conflict,
    Internal,
    NotFound,
    Overloaded,
    RecentdError,
    Stale,
    StorageFailed,
    SummaryFailed,
    TooLarge,
    Unavailable,
)
from recentd.protocol.policy import Policy
from recentd.protocol.replies import (
    ConversationStatus,
    Event,
    HistoryEntry,
    HistoryPage,
    Hit,
    JobRecord,
    MemoEntry,
    StatusResult,
)

__all__ = [
    "HISTORY_TOOL_NAMES",
    "AsyncClient", "AsyncConversation", "AsyncWatch", "BadRequest", "CannotFit", "Client", "Conflict", "Context",
    "Conversation", "ConversationStatus", "Event", "HistoryEntry", "HistoryPage", "Hit", "Internal", "JobRecord",
    "MemoEntry", "NotFound", "Overloaded", "Policy", "RecentdError", "Stale", "StatusResult", "StorageFailed",
    "SummaryFailed", "TooLarge", "Unavailable", "Watch",
    "history_tools",
]  # fmt: skip
