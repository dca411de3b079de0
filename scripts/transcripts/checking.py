"""What the daemon would refuse, found before anything is stored. Each function raises a RecentdError."""

from typing import Any

import msgspec

from recentd.actors.compaction.intake import checked_time, json_message
from recentd.protocol import limits
from recentd.protocol.client.packing import pack_messages
from recentd.protocol.errors import BadRequest, RecentdError
from recentd.protocol.messages import Message, read, read_new
from recentd.protocol.policy import MAX_BUDGET, Policy, changed_choices, resolve_policy
from recentd.protocol.replies import HistoryEntry
from recentd.protocol.requests import MAX_SEQ
from recentd.scripts.transcripts.transcript import Transcript


def checked_message(value: object, *, exported: bool = False) -> Message:
    """The message as the daemon will give it back: the client replaces half of a surrogate pair.

    An export may hold a message whose words cannot be found, since earlier versions stored those.
    """
    if not isinstance(value, dict):
        raise BadRequest("a message must be an object")
    try:
        [packed] = pack_messages([value])
    except BadRequest as error:
        raise BadRequest(error.message.removeprefix("`messages[0]` ")) from None
    message = json_message(packed)
    (read if exported else read_new)(message)
    return message


def checked_transcript(fields: dict[str, Any]) -> Transcript:
    """`fields["messages"]` must have been checked already."""
    try:
        transcript = msgspec.convert(fields | {"messages": []}, Transcript)
        msgspec.msgpack.encode(msgspec.structs.replace(transcript, displaced=[]))
    except msgspec.ValidationError as error:
        raise BadRequest(str(error).replace("$.", "")) from None
    except (UnicodeEncodeError, OverflowError):
        raise BadRequest("the name, a memo or the policy holds half of a surrogate pair or a huge number") from None
    transcript.messages = fields["messages"]
    count = len(transcript.messages)

    check_name(transcript.id)
    for field, values in (("times", transcript.times), ("input_tokens", transcript.input_tokens)):
        if values is not None and len(values) != count:
            raise BadRequest(f"`{field}` has {len(values):,} entries for {count:,} messages")
    for index, time in enumerate(transcript.times or ()):
        checked_time(time, index)
    if len(transcript.pins) > limits.MAX_PINS or not all(1 <= seq <= count for seq in transcript.pins):
        raise BadRequest(f"`pins` must be at most {limits.MAX_PINS:,} message numbers from 1 to {count}")
    earlier = -1
    for index, memo in enumerate(transcript.memos):
        if not earlier < memo.covered <= count:
            raise BadRequest(f"`memos[{index}].covered` must be from {earlier + 1} to {count}")
        if len(memo.text) > limits.MAX_MEMO_CHARS:
            raise BadRequest(f"`memos[{index}]` is past the limit of {limits.MAX_MEMO_CHARS:,} characters")
        earlier = memo.covered
    for index, entry in enumerate(transcript.displaced):
        _check_displaced(entry, index)
    resolve_policy(Policy(budget=MAX_BUDGET), changed_choices({}, transcript.policy))
    return transcript


def _check_displaced(entry: HistoryEntry[Message], index: int) -> None:
    try:
        if not 1 <= entry.seq <= MAX_SEQ:
            raise BadRequest(f"`seq` must be from 1 to {MAX_SEQ:,}")
        checked_time(entry.time, index)
        entry.message = checked_message(entry.message, exported=True)
    except RecentdError as error:
        raise BadRequest(f"`displaced[{index}]`: {error.message.replace(f'times[{index}]', '`time`')}") from None


def check_name(name: str) -> None:
    if not 1 <= len(name) <= limits.MAX_NAME_CHARS:
        raise BadRequest(f"a conversation's name has 1 to {limits.MAX_NAME_CHARS:,} characters")
