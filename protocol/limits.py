"""The stated limits. Past one, the daemon answers `too_large` or `overloaded` and names it."""

MIB = 1 << 20

MAX_FRAME_BYTES = 64 * MIB
MAX_MESSAGE_BYTES = 48 * MIB
MAX_CONTEXT_BYTES = 28 * MIB  # media cost few tokens, and Anthropic refuses a request of 32 MB, JSON and tools included
MAX_PAGE_BYTES = 8 * MIB  # a page of history ends with the message that passes this
MAX_PAGE_ITEMS = 10_000
MAX_BATCH_MESSAGES = 1_000_000
MAX_MESSAGE_VALUES = 300_000  # items of all the maps and arrays in one message
MAX_NESTING = 100
MAX_NAME_CHARS = 1_000
MAX_KEY_CHARS = 1_000
MAX_QUERY_CHARS = 100_000
MAX_INSTRUCTION_CHARS = 4_000
MAX_MEMO_CHARS = MIB
MAX_REDACTED_CHARS = 10_000
MAX_REDACTIONS = 100  # in a conversation; each later message is searched for all of them
MAX_PINS = 10_000
MAX_PINNED_BYTES = 12 * MIB
MAX_WATCHES = 100
MAX_CONNECTIONS = 4_096
MAX_CONNECTION_BYTES = 64 * MIB  # of unanswered requests and unread replies; past it the daemon stops reading
MAX_QUEUED_BYTES = 512 * MIB  # of requests on all connections; past it a large frame is refused
MAX_UNREAD_BYTES = 128 * MIB  # of replies on all connections; past it pages wait, and slow readers are cut off
SLOW_READER_SECONDS = 2.0
HALF_FRAME_SECONDS = 60.0

assert MAX_PINNED_BYTES < MAX_CONTEXT_BYTES < MAX_FRAME_BYTES
assert MAX_PAGE_BYTES + MAX_MESSAGE_BYTES < MAX_FRAME_BYTES
