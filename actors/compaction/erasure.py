"""The rules of `redact`: finding a text that must not be stored, by its hash, and replacing it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b

from recentd.actors.compaction.identifiers import find_identifiers
from recentd.actors.compaction.intake import json_message
from recentd.actors.compaction.rounds import pack
from recentd.protocol.errors import BadRequest, TooLarge
from recentd.protocol.limits import MAX_REDACTED_CHARS
from recentd.protocol.messages.replacing import with_texts_replaced
from recentd.storage.records import Redaction

PLACEHOLDER = "[redacted]"
MIN_CHARS = 3
_ANCHOR_CHARS = 2
_MIN_FRAGMENT_CHARS = 4  # beside a clip
_RUN_CHARS = 24  # anywhere: a shorter run may be shared by chance
_EXPORTED = re.compile(r"((?:[0-9a-f]{2}){2,8})\.([0-9]{1,5})\.([0-9a-f]{32})\.([0-9a-f]{32})")
_CLIP = re.compile(r"(\s?\[…[^\]]{0,80}\]\s?|…)")  # what stands where a long text was cut


def redaction_of(text: str, salt: bytes) -> Redaction:
    if len(text.strip()) < MIN_CHARS or text in PLACEHOLDER:
        raise BadRequest(f"`text` needs at least {MIN_CHARS} characters, and cannot be part of {PLACEHOLDER}")
    return Redaction(text[:_ANCHOR_CHARS], len(text), salt, _digest(text, salt))


def is_known(text: str, redactions: Sequence[Redaction]) -> bool:
    return any(_digest(text, each.salt) == each.digest for each in redactions)


def exported(redaction: Redaction) -> str:
    return f"{redaction.anchor.encode().hex()}.{redaction.length}.{redaction.salt.hex()}.{redaction.digest.hex()}"


def imported(text: str) -> Redaction:
    with suppress(UnicodeError):
        if (match := _EXPORTED.fullmatch(text)) and MIN_CHARS <= (length := int(match[2])) <= MAX_REDACTED_CHARS:
            return Redaction(bytes.fromhex(match[1]).decode(), length, bytes.fromhex(match[3]), bytes.fromhex(match[4]))
    raise BadRequest("`hashes` takes the `redactions` of a status as they are")


def erased(text: str, redactions: Sequence[Redaction]) -> str:
    for redaction in redactions:
        pieces: list[str] = []
        done = 0
        at = text.find(redaction.anchor)
        while at >= 0:
            end = at + redaction.length
            if found := _digest(text[at:end], redaction.salt) == redaction.digest:
                pieces += (text[done:at], PLACEHOLDER)
                done = end
            at = text.find(redaction.anchor, end if found else at + 1)
        if pieces:
            text = "".join(pieces) + text[done:]
    return text


def without_redacted(messages: list[bytes], redactions: Sequence[Redaction]) -> list[bytes]:
    """Messages on their way in. One that cannot be read is left for `admit` to refuse."""
    if not redactions:
        return messages
    erase = partial(erased, redactions=redactions)
    return [replaced(message, erase) for message in messages]


def replaced(packed: bytes, change: Callable[[str], str]) -> bytes:
    """The very same object if nothing changes."""
    try:
        message = json_message(packed)
    except (BadRequest, TooLarge):
        return packed
    changed = with_texts_replaced(message, change)
    return packed if changed == message else pack(changed)


class Fragments:
    """Removes a text from what was derived from it, such as a memo or a clipped message, which may hold only pieces."""

    def __init__(self, text: str) -> None:
        self._text = text
        # A digest puts a text on one line, and a quotation may indent it.
        self._respaced = re.compile(r"\s+".join(map(re.escape, text.split())))
        self._identifiers = sorted(find_identifiers(text), key=len, reverse=True)
        self._runs = {text[at : at + _RUN_CHARS] for at in range(len(text) - _RUN_CHARS + 1)}

    def removed(self, derived: str) -> str:
        derived = self._without_clipped_ends(self._without_runs(self._respaced.sub(PLACEHOLDER, derived)))
        for identifier in self._identifiers:
            derived = derived.replace(identifier, PLACEHOLDER)
        return derived

    def _without_runs(self, derived: str) -> str:
        pieces: list[str] = []
        done = 0
        for at in range(len(derived) if self._runs else 0):
            if derived[at : at + _RUN_CHARS] in self._runs:
                if at > done or not pieces:
                    pieces += (derived[done:at], PLACEHOLDER)
                done = at + _RUN_CHARS
        return "".join(pieces) + derived[done:]

    def _without_clipped_ends(self, derived: str) -> str:
        text, pieces = self._text, _CLIP.split(derived)
        lengths = range(min(len(text), _RUN_CHARS) - 1, _MIN_FRAGMENT_CHARS - 1, -1)
        for at in range(1, len(pieces), 2):
            before, after = pieces[at - 1], pieces[at + 1]
            if length := next((n for n in lengths if before.endswith(text[:n])), 0):
                pieces[at - 1] = before[:-length] + PLACEHOLDER
            if length := next((n for n in lengths if after.startswith(text[-n:])), 0):
                pieces[at + 1] = PLACEHOLDER + after[length:]
        return "".join(pieces)


def _digest(text: str, salt: bytes) -> bytes:
    return blake2b(text.encode(), salt=salt, digest_size=16).digest()
