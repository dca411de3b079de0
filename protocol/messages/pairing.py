"""Pairing results with their calls, and repairing a round in which that fails."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from recentd.protocol.messages.editing import is_from_user, orphan_pieces, rewritten, split_results
from recentd.protocol.messages.reader import read
from recentd.protocol.messages.reading import Call, Message, Pairing
from recentd.protocol.messages.shape import Shape
from recentd.protocol.messages.shapes import SHAPES
from recentd.protocol.messages.unfolding import unfolded

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode
_unpack_fields = msgspec.msgpack.Decoder(dict[str, Raw]).decode
_unpack_parts = msgspec.msgpack.Decoder(list[Raw]).decode


def take(unanswered: dict[Pairing, int], result: Pairing) -> bool:
    """Removes the call that `result` answers from a count of calls. False if there is none."""
    call = result if result in unanswered else next((call for call in unanswered if _answers(result, call)), None)
    if call is None:
        return False
    unanswered[call] -= 1
    if not unanswered[call]:
        del unanswered[call]
    return True


def _answers(result: Pairing, call: Pairing) -> bool:
    (result_shape, result_id, result_name), (shape, id, name) = result, call
    if not (shape.ids_optional and shape.answers_in(result_shape)):
        return False
    return id == result_id if id and result_id else result_name in ("", name)


def paired(
    calls: Sequence[Call], followers: Sequence[Message], *, closed: bool, late: Sequence[Pairing] = ()
) -> list[Message]:
    """What must follow `calls`: their results, a stand-in for each missing one if `closed`, then the rest as text.

    `late` are the results among `followers` that answer calls which were pending.
    """
    unanswered, earlier = Counter(call.pairing for call in calls), Counter(late)
    answers: list[Message] = []
    blocks: list[Any] = []  # the results that share one user message
    words: list[Any] = []
    last_user: Message = {"role": "user"}
    for message in followers:
        reading = read(message)
        parts, rest = split_results(message)
        if is_from_user(message):
            last_user = message
        elif len(parts) > 1:  # each result gets a message of its own
            parts, rest = [message | {"content": [part, *([] if at else rest)]} for at, part in enumerate(parts)], []
        else:
            parts, rest = [message], []
        for part, result in zip(parts, unfolded(reading).results, strict=True):
            if take(unanswered, result.pairing) or take(earlier, result.pairing):
                (blocks if result.shape.results_in_user_message else answers).append(part)
            else:
                words += orphan_pieces(part, result, reading)
        words += rest
    for call in calls if closed else ():
        if unanswered[call.pairing]:
            unanswered[call.pairing] -= 1
            (blocks if call.shape.results_in_user_message else answers).append(call.shape.missing_result(call))
    return [*answers, rewritten(last_user, blocks + words)] if blocks or words else answers


def mended(messages: Sequence[Message], lost: Collection[Pairing]) -> dict[int, list[Message]]:
    """Replacements, by index, that make a group valid though these links have lost their other end."""
    replacements: dict[int, list[Message]] = {}
    for shape in SHAPES:
        if ids := {id for owner, id, _ in lost if owner is shape}:
            replacements |= shape.mended(messages, ids)
    return replacements


def merged_results(shape: Shape, earlier: bytes, later: Sequence[bytes]) -> tuple[bytes, list[Message]]:
    """Packed messages of results as the one that `paired` would give, and the emptied messages that it replaces.

    The parts of `earlier` are not decoded, since it grows with every result of a round.
    """
    fields, parts_field = _unpack_fields(earlier), shape.parts_field
    parts: list[Any] = _unpack_parts(fields.pop(parts_field))
    messages = [{field: _unpack(value) for field, value in fields.items()}, *map(_unpack, later)]
    parts += [part for message in messages[1:] for part in message[parts_field]]
    merged = messages[-1] | {"role": "user", parts_field: parts}
    return _pack(merged), [message | {parts_field: []} for message in messages[:-1]]
