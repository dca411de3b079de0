"""The requests that change a conversation's messages, pins or policy. Each is one atomic commit."""

import hashlib
from collections.abc import Sequence
from functools import partial

from msgspec.msgpack import encode
from msgspec.structs import replace

from recentd.actors.compaction import plan
from recentd.actors.compaction.calibration import calibrated, ran_server_tools, with_overhead
from recentd.actors.compaction.erasure import without_redacted
from recentd.actors.compaction.intake import admit
from recentd.actors.compaction.opening import Pin
from recentd.actors.compaction.rounds import Item
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.actors.search.indexer import Indexer
from recentd.actors.writer.actor import Writer
from recentd.protocol import requests
from recentd.protocol.errors import BadRequest, Conflict, NotFound, TooLarge
from recentd.protocol.limits import MAX_PINNED_BYTES, MAX_PINS
from recentd.protocol.policy import Policy, changed_choices, resolve_policy
from recentd.protocol.replies import Appended, Configured, Done
from recentd.storage.changes import Change
from recentd.storage.records import Entry, Head, Receipt


async def append(state: ConversationState, request: requests.Append, size: int) -> int:
    """Returns the seq of the last message."""
    if request.last is not None and request.last != state.window.last:
        return await _retry_or_conflict(state, request, request.last)
    window = state.window
    if not request.messages:
        window = with_report(state, window, request.input_tokens)
        await (state.verify() if window is state.window else state.commit(await state.with_room(window)))
        return window.last

    work = partial(_appended, window, request, clock.stamp(), state.served_form)
    window, items, receipt = await threads.compute(size + _regrouped_size(window), work)
    window = with_report(state, window, request.input_tokens)
    earlier = await state.commit(window, entries=[item.entry for item in items], receipts=[receipt] if receipt else ())
    _check_retry(receipt, earlier)
    return earlier.seq if earlier else window.last


async def append_together(state: ConversationState, appends: Sequence[requests.Append], size: int) -> list[int] | None:
    """Stores several appends in one commit, and returns the last seq of each.

    Returns None, with nothing stored, if one is refused or is a retry. They must then be served one at a time.
    """
    work = partial(_all_appended, state.window, appends, clock.stamp(), state.served_form)
    if not (appended := await threads.compute(size + _regrouped_size(state.window), work)):
        return None
    window, entries, receipts, seqs = appended
    return None if await state.commit(window, entries=entries, receipts=receipts) else seqs


def _all_appended(
    window: Window, appends: Sequence[requests.Append], now: str, served: tuple[int, int] | None
) -> tuple[Window, list[Entry], list[Receipt], list[int]] | None:
    entries, receipts, seqs = [], [], []
    for request in appends:
        if request.last not in (None, window.last):
            return None
        try:
            window, items, receipt = _appended(window, request, now, served)
        except Exception:  # it will fail again by itself, and spare the others
            return None
        entries += [item.entry for item in items]
        receipts += [receipt] if receipt else []
        seqs.append(window.last)
    return (window, entries, receipts, seqs) if len({receipt.key for receipt in receipts}) == len(receipts) else None


def _regrouped_size(window: Window) -> int:
    """An open last group is grouped again with the new messages, and perhaps repaired."""
    return window.groups[-1].size if window.groups and window.groups[-1].open else 0


def with_report(state: ConversationState, window: Window, input_tokens: int | None) -> Window:
    """`window`, which holds the reply if that has come, calibrated by the provider's count for the last context."""
    if input_tokens is None or not (state.window.last and state.window.fits) or ran_server_tools(window):
        return window
    calibration = calibrated(window.settings.calibration, window.policy, state.served_tokens, input_tokens)
    corrected = replace(window, settings=replace(window.settings, calibration=calibration))
    return corrected if corrected.space >= MIN_ROOM else window  # or there would be no later report to undo it


async def _retry_or_conflict(state: ConversationState, request: requests.Append, expected: int) -> int:
    """The guard of an append has failed, which it also does for a retry of one that was stored."""
    await state.verify()
    receipt = _receipt(request.key, [bytes(message) for message in request.messages], 0)
    if receipt and (earlier := await state.receipt(receipt.key)):
        _check_retry(receipt, earlier)
        return earlier.seq
    raise _moved_on(state, expected)


async def add_displaced(state: ConversationState, request: requests.Append, seqs: list[int], size: int) -> Appended:
    """`append` with `displaced`: how an import brings back the messages that `sync` displaced in another store."""
    if isinstance(request, requests.Turn) or request.pin or (request.input_tokens, request.last) != (None, None):
        raise BadRequest("`displaced` goes only with `append`, and not with `pin`, `last` or `input_tokens`")
    if not seqs or len(seqs) != len(request.messages) or 0 in seqs:
        raise BadRequest("`displaced` must hold one seq, from 1 up, for each of one or more messages")
    window, now = state.window, clock.stamp()

    def checked() -> tuple[tuple[Entry, ...], Receipt | None]:
        messages = [bytes(message) for message in request.messages]
        items = admit(
            without_redacted(messages, window.settings.redactions), 1, request.times, now, restore=request.restore
        )
        entries = tuple(replace(item.entry, seq=seq) for item, seq in zip(items, seqs, strict=True))
        return entries, _receipt(request.key, [encode(seqs), *messages], window.last)

    entries, receipt = await threads.compute(size, checked)
    _check_retry(receipt, await state.commit(window, displaced=entries, receipts=[receipt] if receipt else ()))
    return Appended(window.last)


def _appended(
    window: Window, request: requests.Append, now: str, served: tuple[int, int] | None
) -> tuple[Window, list[Item], Receipt | None]:
    messages = [bytes(message) for message in request.messages]
    if request.pin:
        _check_pins(window, messages)
    items = admit(
        without_redacted(messages, window.settings.redactions),
        window.last + 1,
        request.times,
        now,
        restore=request.restore,
    )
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
    if policy.token_scale != old.token_scale or window.layout.unfit:
        settings = replace(settings, calibration=None)
    elif settings.calibration:
        settings = replace(settings, calibration=with_overhead(settings.calibration, policy.overhead - old.overhead))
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


async def fork(state: ConversationState, writer: Writer, indexer: Indexer, request: requests.Fork) -> Done:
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
        owner=window.policy.owner,
    )
    if not isinstance(head := await writer.commit(write), Head):
        await state.verify()
        raise Conflict("a conversation with the name in `to` already exists")
    indexer.note(head, seq)
    return Done()


def expect_last(state: ConversationState, seq: int | None) -> None:
    if seq is not None and state.exists and seq != state.window.last:
        raise _moved_on(state, seq)


def _moved_on(state: ConversationState, expected: int) -> Conflict:
    return Conflict(f"the last message is now {state.window.last}, not {expected}", {"seq": state.window.last})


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
