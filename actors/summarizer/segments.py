"""Messages and notes as delimited data for a summarising model, packed into requests of bounded size."""

import functools
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.redaction import REDACTED, redacted
from recentd.actors.compaction.tokens import LONGEST_TOKEN, clip_and_count, count, count_up_to, remembered_count
from recentd.protocol.messages import Reading
from recentd.protocol.messages.abridging import read_ends
from recentd.protocol.messages.text import in_order
from recentd.protocol.messages.unfolding import unfolded
from recentd.storage.records import Entry

RESULT_TOKENS = 500
_MESSAGE_CHARS = 512 * 1024  # how much of a message's text is read, from its two ends

# Quoted text must not be able to open or close any tag that a request or a reply uses.
_TAG = re.compile(
    r"<(?=\s{0,9}/?\s{0,9}(?:earlier_conversation|summary|memo|task|notes|m|at|call|result)(?:[\s/>]|$))", re.I
)
_NOT_IN_A_NAME = re.compile(r'[<>"\s]+')
_SPEAKER = re.compile(r'<m from="([^"]+) \(\w+\)">$', re.MULTILINE)  # quoted text cannot hold the tag
_ZONE = re.compile(r"Z$|[+-]\d\d(?::?\d\d)?$")
_BLOCK_TOKENS = 12  # a pair of tags with no attribute, and what may merge differently at the joins


class Piece(Struct, frozen=True, gc=False):
    """Quoted text that goes into one request whole."""

    text: str
    tokens: int  # never an underestimate
    time: str = ""  # its <at> line, shown where it differs from the one before


def block(tag: str, text: str, max_tokens: int) -> Piece:
    """`text` between tags, in at most `max_tokens` tokens."""
    return _tagged(tag, *_fitted(text, max_tokens - _BLOCK_TOKENS))


def memo_blocks(memo: str, max_tokens: int) -> list[Piece]:
    """All of `memo`, in as many blocks of at most `max_tokens` tokens as that takes."""
    body, most = _quoted(memo), max_tokens - _BLOCK_TOKENS
    parts = [(body, tokens)] if (tokens := remembered_count(body)) <= most else _split(redacted(memo), most)
    return [_tagged("memo", *part) for part in parts]


def message_pieces(entries: Sequence[Entry], room: int) -> list[Piece]:
    """One piece for each message that shows anything, or several for a long text. Each fits in `room` by itself."""
    pieces = []
    for entry in entries:
        reading = unfolded(read_ends(entry.message, _MESSAGE_CHARS))
        time = _time_line(entry.time[:16], zone[0] if (zone := _ZONE.search(entry.time[16:40])) else "")
        open_tag, framing = _open_tag(reading.role, reading.name[:64])
        max_tokens = room - framing - _count_line(time)
        bodies = []
        if entry.tokens > max_tokens and count_up_to(reading.text, max_tokens) > max_tokens:
            bodies, reading = (
                _split(_head_and_tail(reading.text, _MESSAGE_CHARS // 2), max_tokens),
                replace(reading, text=""),
            )
        rest = [_body(part, entry.tokens, max_tokens) for part in _parts(reading, entry.tokens > max_tokens)]
        for body, tokens in in_order(reading, bodies, rest):
            if body:
                pieces.append(Piece(f"{open_tag}{body}\n</m>\n", framing + tokens, time))
    return pieces


def shown_bytes(entry: Entry) -> int:
    """About how large the pieces of a message are, without the cost of making them."""
    reading = unfolded(read_ends(entry.message, _MESSAGE_CHARS))
    own_bytes = sum(len(text.encode()) for text in (reading.text, *(call.arguments for call in reading.calls)))
    results = sum(min(len(result.text.encode()), 4 * RESULT_TOKENS) for result in reading.results)
    return own_bytes + results + 4 * _BLOCK_TOKENS


def speakers_in(request: str) -> set[str]:
    """The names that the messages in a request were given."""
    return set(_SPEAKER.findall(request))


def size(pieces: Iterable[Piece]) -> int:
    total, time = 0, ""
    for piece in pieces:
        total += _cost(piece, time)
        time = piece.time
    return total


def joined(pieces: Iterable[Piece]) -> str:
    parts, time = [], ""
    for piece in pieces:
        if piece.time != time:
            time = piece.time
            parts.append(time)
        parts.append(piece.text)
    return "".join(parts)


def pack(pieces: Sequence[Piece], room: int) -> list[list[Piece]]:
    """Each piece once, in order. Later pieces never change an earlier full segment, so its summary can be kept."""
    segments: list[list[Piece]] = []
    left, time = 0, ""
    for piece in pieces:
        if _cost(piece, time) > left:
            segments.append([])
            left, time = room, ""
        segments[-1].append(piece)
        left -= _cost(piece, time)
        time = piece.time
    return segments


def fit_notes(notes: Sequence[str], room: int) -> list[Piece]:
    """`notes`, in order, cut to fit `room` together. The oldest are cut or dropped first."""
    sizes = [count(_quoted(text)) + _BLOCK_TOKENS for text in notes]
    older = sum(sizes)
    pieces: list[Piece] = []
    for text, tokens in zip(reversed(notes), reversed(sizes), strict=True):
        older -= tokens
        share = max(room - older, room // 2) if pieces else room
        if share < min(tokens, 2 * _BLOCK_TOKENS):
            break
        pieces.append(block("notes", text, share))
        room -= pieces[-1].tokens
    return pieces[::-1]


def _tagged(tag: str, body: str, tokens: int) -> Piece:
    return Piece(f"<{tag}>\n{body}\n</{tag}>\n", tokens + _BLOCK_TOKENS)


def _cost(piece: Piece, time_before: str) -> int:
    return piece.tokens + (_count_line(piece.time) if piece.time != time_before else 0)


def _parts(reading: Reading, too_large: bool) -> list[Reading]:
    """A large message gives each result a piece of its own, or those in its middle would be clipped away."""
    if not too_large or len(reading.results) + bool(reading.text or reading.calls) < 2:
        return [reading]
    results = [Reading(reading.role, results=[result]) for result in reading.results]
    return in_order(reading, [replace(reading, results=[])], results)


def _body(reading: Reading, stored_tokens: int, max_tokens: int) -> tuple[str, int]:
    """A message's content and a bound on its tokens. Plain messages, which are most, are not counted again."""
    results = []
    for result in reading.results:
        shown = _quoted(result.text) if stored_tokens <= RESULT_TOKENS else _fitted(result.text, RESULT_TOKENS)[0]
        results.append(f"<result>\n{shown}\n</result>")
    if stored_tokens <= max_tokens:
        text, arguments = _quoted(reading.text), [_quoted(call.arguments) for call in reading.calls]
    else:
        share = max_tokens // (len(reading.calls) + 1)  # so that one long call does not push the others out
        text = _fitted(reading.text, max_tokens)[0]
        arguments = [_fitted(call.arguments, share)[0] for call in reading.calls]
    parts = [text] if text else []
    parts += [_quoted(media.placeholder) for media in reading.media]
    parts += [
        f"<call>\n{_safe_name(call.name[:64])} {given}\n</call>"
        for call, given in zip(reading.calls, arguments, strict=True)
    ]
    body = "\n".join(in_order(reading, parts, results))

    bound = stored_tokens + _BLOCK_TOKENS * (len(reading.calls) + len(reading.results))
    shortened = reading.unread or reading.opaque or reading.media or (reading.results and stored_tokens > RESULT_TOKENS)
    if bound <= max_tokens and not (shortened or reading.item) and "&lt;" not in body and REDACTED not in body:
        return body, bound
    return clip_and_count(body, max_tokens)


def _fitted(text: str, max_tokens: int) -> tuple[str, int]:
    """`text`, quoted and cut to `max_tokens` tokens, in time proportional to `max_tokens`."""
    return clip_and_count(_escaped(_head_and_tail(text, max(1, max_tokens) * LONGEST_TOKEN)), max_tokens)


def _head_and_tail(text: str, end_chars: int) -> str:
    """`text` without secrets; of a long one, `end_chars` characters from each end."""
    return (
        f"{redacted(text, 0, end_chars)} […] {redacted(text, -end_chars)}"
        if len(text) > 2 * end_chars
        else redacted(text)
    )


def _split(text: str, max_tokens: int) -> list[tuple[str, int]]:
    """All of `text`, escaped, in parts of at most `max_tokens` tokens. They end at a line or sentence if possible."""
    body = _escaped(text)
    if (tokens := count_up_to(body, max_tokens)) <= max_tokens or len(text) < 2:
        return [(body, tokens)]
    ends = (text.rfind(separator, len(text) // 4, len(text) // 2) + 1 for separator in ("\n", ". ", "。", " "))
    middle = next(filter(None, ends), len(text) // 2)
    return _split(text[:middle], max_tokens) + _split(text[middle:], max_tokens)


def _quoted(text: str) -> str:
    return _escaped(redacted(text))


def _escaped(text: str) -> str:
    return _TAG.sub("&lt;", text) if "<" in text else text


def _safe_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub(" ", name)


def _open_tag(role: str, name: str) -> tuple[str, int]:
    """A message's opening tag, and the tokens of both its tags."""
    line = f'<m from="{_safe_name(name)} ({role})">\n' if name else f'<m from="{role}">\n'
    return line, (count(line) if name else _count_line(line)) + 6


@functools.lru_cache(maxsize=256)
def _time_line(minute: str, zone: str) -> str:
    """To the hour, since minutes would add a line to nearly every message."""
    if minute[13:14] != ":":
        return f"<at>{_safe_name(minute)}</at>\n"
    return f"<at>{_safe_name(minute[:10])} {minute[11:13]}h{zone and ' UTC' + zone.strip('Z')}</at>\n"


_count_line = functools.lru_cache(maxsize=256)(count)
