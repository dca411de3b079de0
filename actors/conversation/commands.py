"""The requests that change a conversation's messages, pins or policy. Each is one atomic commit."""

import hashlib
from functools import partial

from msgspec.msgpack import encode
from msgspec.structs import replace

from recentd.actors.compaction import plan
from recentd.actors.compaction.calibration import calibrated
from recentd.actors.compaction.intake import admit
from recentd.actors.compaction.opening import Pin
from recentd.actors.compaction.rounds import Item
from recentd.actors.compaction.tokens import count_up_to
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.actors.writer.actor import Writer
from recentd.protocol import requests
from recentd.protocol.errors import BadRequest, Conflict, NotFound, TooLarge
from recentd.protocol.limits import MAX_MEMO_CHARS, MAX_PINNED_BYTES, MAX_PINS
from recentd.protocol.policy import Policy, changed_choices, resolve_policy
from recentd.protocol.replies import Appended, Configured, Done
from recentd.storage.changes import Change
from recentd.storage.records import Entry, Head, Memo, Receipt


async def append(state: ConversationState, request: requests.Append, size: int) -> int:
    """Returns the seq of the last message."""
    window = state.window
    if request.input_tokens is not None and window.last and window.fits:
        ours = state.served.tokens if state.served else window.used
        calibration = calibrated(window.settings.calibration, window.policy, ours, request.input_tokens)
        corrected = replace(window, settings=replace(window.settings, calibration=calibration))
        if corrected.space >= MIN_ROOM:  # else there would be no context, and so no later report to undo it
            window = await state.with_room(corrected)
    if not request.messages:
        await (state.verify() if window is state.window else state.commit(window))
        return window.last

    if window.groups and window.groups[-1].open:
        size += window.groups[-1].size  # it is grouped again, and perhaps repaired
    work = partial(_appended, window, request, clock.stamp(), state.served_form)
    window, items, receipt = await threads.compute(size, work)
    earlier = await state.commit(window, entries=[item.entry for item in items], receipt=receipt)
    _check_retry(receipt, earlier)
    return earlier.seq if earlier else window.last


async def add_displaced(state: ConversationState, request: requests.Append, seqs: list[int], size: int) -> Appended:
    """`append` with `displaced`: how an import brings back the messages that `sync` displaced in another store."""
    if isinstance(request, requests.Turn) or request.pin or request.input_tokens is not None:
        raise BadRequest("`displaced` goes only with `append`, and not with `pin` or `input_tokens`")
    if not seqs or len(seqs) != len(request.messages) or 0 in seqs:
        raise BadRequest("`displaced` must hold one seq, from 1 up, for each of one or more messages")
    window, now = state.window, clock.stamp()

    def checked() -> tuple[tuple[Entry, ...], Receipt | None]:
        messages = [bytes(message) for message in request.messages]
        items = admit(messages, 1, request.times, now)
        entries = tuple(replace(item.entry, seq=seq) for item, seq in zip(items, seqs, strict=True))
        return entries, _receipt(request.key, [encode(seqs), *messages], window.last)

    entries, receipt = await threads.compute(size, checked)
    _check_retry(receipt, await state.commit(window, displaced=entries, receipt=receipt))
    return Appended(window.last)


def _appended(
    window: Window, request: requests.Append, now: str, served: tuple[int, int] | None
) -> tuple[Window, list[Item], Receipt | None]:
    messages = [bytes(message) for message in request.messages]
    if request.pin:
        _check_pins(window, messages)
    items = admit(messages, window.last + 1, request.times, now)
    window = window.extended(items, pin=request.pin, served=served)
    return window, items, _receipt(request.key, messages, window.last)


def _receipt(key: str | None, content: list[bytes], seq: int) -> Receipt | None:
    if key is None:
        return None
    return Receipt(hashlib.sha256(key.encode()).digest()[:16], hashlib.sha256(b"".join(content)).digest()[:8], seq)


def _check_retry(receipt: Receipt | None, earlier: Receipt | None) -> None:
    if earlier and receipt and earlier.content != receipt.content:
        raise Conflict("this key was already used for other messages", {"seq": earlier.seq})


async def configure(state: ConversationState, default: Policy, request: requests.Configure) -> Configured:
    window = state.window
    choices = changed_choices(window.settings.choices, request.policy)
    old, policy = window.policy, resolve_policy(default, choices)
    if choices == window.settings.choices and (state.exists or not request.policy):
        return Configured(policy)
    settings = replace(window.settings, choices=choices)
    if (policy.token_scale, policy.overhead) != (old.token_scale, old.overhead) or window.layout.unfit:
        settings = replace(settings, calibration=None)
    changed = replace(window, policy=policy, settings=settings)
    reshaped = changed.limit != window.limit or policy.keep_first_user != old.keep_first_user
    if reshaped and (window.layout.start or window.layout.clips):
        changed = await state.rebuilt(changed)
    await state.commit(changed)
    return Configured(policy)


async def pin(state: ConversationState, request: requests.Pin) -> Done:
    window, seq = state.window, _existing(state, request.seq, lowest=1)
    if seq > len(window.system) and seq not in window.settings.pins:
        entries = await state.entries(seq, seq, max_bytes=0)
        _check_pins(window, [entry.message for entry in entries])
        window = replace(window.with_pins([*window.pins, *map(Pin, entries)]), step_due=seq < window.start)
        clipped = any(clip.seq == seq for clip in window.layout.clips)
        await state.commit(await state.rebuilt(window) if clipped else window)
    return Done()


async def unpin(state: ConversationState, request: requests.Unpin) -> Done:
    window, seq = state.window, _existing(state, request.seq, lowest=1)
    if seq in window.settings.pins:
        others = [pin for pin in window.pins if pin.entry.seq != seq]
        window = replace(window.with_pins(others), step_due=seq < window.start)
        await state.commit(await state.with_room(window))
    return Done()


async def rewind(state: ConversationState, request: requests.Rewind) -> Done:
    window = state.window
    expect_last(state, request.last)
    if request.seq != window.last or (request.seq == 0 and window.memo):
        seq = _existing(state, request.seq, lowest=0)
        await state.commit(await state.truncated(seq), truncate=seq)
    return Done()


async def fork(state: ConversationState, writer: Writer, request: requests.Fork) -> Done:
    seq = _existing(state, state.window.last if request.seq is None else request.seq, lowest=0)
    window = await state.truncated(seq)
    window = await threads.compute(window.size, partial(plan.settled, window))
    write = Change(
        head=Head(request.to),
        time=clock.now(),
        last=seq,
        backlog=False,  # like a closed conversation, it calls no model until it is used
        source=state.head,
        truncate=None if seq else 0,  # as a rewind to 0 does, it drops a memo from before message 1
        settings=window.settings,
        layout=window.layout,
    )
    if not await writer.commit(write):
        await state.verify()
        raise Conflict("a conversation with the name in `to` already exists")
    return Done()


async def take_summary(state: ConversationState, summary: str, covered: int | None) -> None:
    """`compact` with the caller's own summary."""
    window = state.window
    if covered is None:
        if not summary.strip():
            raise BadRequest("`summary` is blank")
        most = window.room // 2
        if count_up_to(summary, most) > most:
            raise TooLarge(f"`summary` is past the limit of half the room, which is {most:,} tokens here")
        covered = max(plan.compact_through(window), window.covered)
    elif covered > window.last:
        raise NotFound(f"`covered` is {covered}, but the last message is {window.last}")
    if len(summary) > MAX_MEMO_CHARS:
        raise TooLarge(f"`summary` is past the limit of {MAX_MEMO_CHARS:,} characters")
    memo = Memo(covered, summary, clock.now())
    window = replace(window, memo=memo)
    if covered < window.layout.covered:
        window = await state.rebuilt(window)
    await state.commit(window, step=plan.compacted, memo=memo)


def expect_last(state: ConversationState, seq: int | None) -> None:
    if seq is not None and state.exists and seq != state.window.last:
        raise Conflict(f"the last message is now {state.window.last}, not {seq}", {"seq": state.window.last})


def _existing(state: ConversationState, seq: int, *, lowest: int) -> int:
    if not state.exists:
        raise NotFound("there is no such conversation")
    if not lowest <= seq <= state.window.last:
        raise NotFound(f"there is no message {seq}; the last is {state.window.last}")
    return seq


def _check_pins(window: Window, more: list[bytes]) -> None:
    if len(window.pins) + len(more) > MAX_PINS:
        raise TooLarge(f"past the limit of {MAX_PINS:,} pins in a conversation")
    if sum([len(pin.entry.message) for pin in window.pins]) + sum(map(len, more)) > MAX_PINNED_BYTES:
        raise TooLarge(f"past the limit of {MAX_PINNED_BYTES:,} pinned bytes in a conversation")
