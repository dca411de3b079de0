"""The window: the system messages, one opening message and the recent rounds, with their sizes.

A Window is immutable. A change gives a new one, which the conversation adopts only once it is on disk.
"""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.cache_marks import MAX_CACHE_MARKS, count_marks, with_newest_marks
from recentd.actors.compaction.grouping import grouped, regrouped, standalone
from recentd.actors.compaction.opening import Pin
from recentd.actors.compaction.rounds import Group, Item, item_from, item_of, items_of, pack, unpack, unsigned
from recentd.actors.compaction.tokens import REQUEST_FRAMING, count_message
from recentd.protocol.errors import BadRequest
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import acknowledgement, conversation_shape
from recentd.protocol.messages.shapes import SHAPES_BY_NAME
from recentd.protocol.policy import Policy, resolve_policy
from recentd.storage.records import Entry, Layout, Memo, Settings, Stored

MIN_ROOM = 64  # less cannot hold even the opening's delimiters and a few words
EXCERPT_DIVISOR = 5  # the task and the live requests each get a fifth of the space
MAX_IMAGES = 100  # Anthropic refuses a request with more
_PIN_FRAMING = 8
_MAX_UNREAD_FIRST_GROUPS = 4  # before the first reply, up to this many groups all count as unread
_ACKNOWLEDGEMENTS = {name: pack(acknowledgement(shape)) for name, shape in SHAPES_BY_NAME.items()}
_message_of = attrgetter("message")
_seq_of = attrgetter("entry.seq")


class Window(Struct, frozen=True, gc=False):
    policy: Policy
    settings: Settings
    layout: Layout = Layout()
    memo: Memo | None = None  # the newest, which may not be in the opening yet
    last: int = 0
    system: tuple[Entry, ...] = ()
    pins: tuple[Pin, ...] = ()
    groups: tuple[Group, ...] = ()
    step_due: bool = False  # the opening is out of date and must be written again
    # Running sums over `pins` and `groups`, so that a turn costs the same at any budget.
    pin_tokens: int = 0
    verbatim_tokens: int = 0
    verbatim_bytes: int = 0
    verbatim_shown: int = 0  # messages, as the model gets them
    verbatim_images: int = 0
    verbatim_marks: int = 0  # for the prompt cache

    # Tokens. `tokens`, `scaled` and `overhead` are in the provider's tokens; all others are in recentd's own count.

    @property
    def scale(self) -> float:
        calibration = self.settings.calibration
        return calibration.scale if calibration else self.policy.token_scale

    @property
    def overhead(self) -> int:
        calibration = self.settings.calibration
        return calibration.offset if calibration else self.policy.overhead

    @property
    def limit(self) -> int:
        return int((self.policy.budget - self.overhead) / self.scale)

    @property
    def prompt(self) -> tuple[Entry, ...]:
        """The system messages that the model gets. `system` has the stored ones, which fix the others' seqs."""
        return self.system if self.settings.prompt is None else self.settings.prompt

    @property
    def system_tokens(self) -> int:
        return sum([entry.tokens for entry in prompt]) if (prompt := self.prompt) else 0

    @property
    def used(self) -> int:
        return REQUEST_FRAMING + self.system_tokens + sum(self.layout.parts.values()) + self.verbatim_tokens

    @property
    def tokens(self) -> int:
        return self.scaled(self.used) if self.last or self.layout.opening or self.prompt else 0

    def scaled(self, used: int) -> int:
        return math.ceil(used * self.scale - 1e-9) + self.overhead

    @property
    def space(self) -> int:
        """The tokens left after the system messages, pins and overhead."""
        return self.limit - REQUEST_FRAMING - self.system_tokens - self.pin_tokens

    @property
    def room(self) -> int:
        """`space` without the task, live requests and standing messages. The record's parts are shares of this."""
        space, parts = self.space, self.layout.parts
        if parts:
            return max(1, space - parts.get("task", 0) - parts.get("request", 0) - parts.get("standing", 0))
        task = self.verbatim(self.settings.first_user) if self.policy.keep_first_user else None
        return max(1, space - (min(task.entry.tokens, space // EXCERPT_DIVISOR) if task else 0))

    @property
    def working_room(self) -> int:
        """`room` without the user's words, which no step frees. The policy's thresholds are shares of this."""
        return max(1, self.room - self.layout.parts.get("words", 0))

    @property
    def fill(self) -> float:
        """The share of `working_room` that is used; above 1 when over the budget."""
        fill = 1 - (self.limit - self.used) / self.working_room
        return max(fill, self.verbatim_images / self.image_room) if self.verbatim_images else fill

    @property
    def image_room(self) -> int:
        """How many images the verbatim part may hold."""
        return MAX_IMAGES - self.layout.images

    @property
    def size(self) -> int:
        """In bytes."""
        system = sum([len(entry.message) for entry in prompt]) if (prompt := self.prompt) else 0
        layout = self.layout
        if layout.leading or layout.standing:
            system += sum([len(entry.message) for entry in layout.leading + layout.standing])
        return system + len(layout.opening) + self.verbatim_bytes

    @property
    def fits(self) -> bool:
        within_limits = self.size <= MAX_CONTEXT_BYTES and self.verbatim_images <= self.image_room
        return self.used <= self.limit and within_limits and not self.layout.unfit

    @property
    def summary_tokens(self) -> int:
        return max(16, min(self.policy.summary_tokens or self.working_room // 8, self.room // 3))

    @property
    def whole_budget(self) -> int:
        return int(self.policy.budget / self.scale)

    @property
    def excerpt_tokens(self) -> int:
        """How much of the task and of the requests is stored. The opening may show less while room is short."""
        return self.whole_budget // EXCERPT_DIVISOR

    # Positions.

    @property
    def start(self) -> int:
        """The first verbatim message."""
        return max(self.layout.start, len(self.system) + 1)

    @property
    def covered(self) -> int:
        """The last message that needs no more summarising."""
        return max(self.memo.covered if self.memo else 0, self.layout.covered, len(self.system))

    @property
    def has_gap(self) -> bool:
        """Whether messages have left the window that the memo in the opening does not cover."""
        return max(self.layout.covered, len(self.system)) + 1 < self.layout.start

    @property
    def degraded(self) -> bool:
        """Whether the opening lacks part of the summary, or of the effects, of what has left."""
        return self.has_gap or self.layout.squeezed

    @property
    def has_newer_memo(self) -> bool:
        """Whether there is a newer memo than the one in the opening."""
        return self.memo is not None and self.memo.covered > self.layout.covered

    @property
    def closed_through(self) -> int:
        """The last message that is not in an unfinished round."""
        return self.groups[-1].first - 1 if self.groups and self.groups[-1].open else self.last

    @property
    def newest_round(self) -> int | None:
        for at in range(len(self.groups) - 1, -1, -1):
            if self.groups[at].is_round:
                return at
        return None

    @property
    def last_reply(self) -> int:
        """The seq of the model's newest message in the window, or 0."""
        at = self.newest_round
        return 0 if at is None else max(item.entry.seq for item in self.groups[at].items if item.role == "assistant")

    @property
    def unread(self) -> int:
        """The index of the first group that must stay because the model has not read it; usually the newest round."""
        if (at := self.newest_round) is not None:
            return at
        first_turn = not self.layout.start and len(self.groups) <= _MAX_UNREAD_FIRST_GROUPS
        return 0 if first_turn else max(0, len(self.groups) - 1)

    def verbatim(self, seq: int) -> Item | None:
        group = next((group for group in self.groups if group.last >= seq), None) if seq >= self.start else None
        return group.items[seq - group.first] if group else None

    # What the model gets.

    def messages(self, skip: int = 0) -> list[bytes]:
        """The context without its first `skip` messages, in time proportional to what is returned."""
        if excess := self._excess_marks:
            verbatim = [message for group in self.groups for message in group.shown]
            verbatim = with_newest_marks(verbatim, self.verbatim_marks - excess)
            return [*(entry.message for entry in self.prompt), *self.opening_messages, *verbatim][skip:]
        count = self.length - skip
        tail: list[bytes] = []
        for group in reversed(self.groups):
            if len(tail) >= count:
                break
            tail += reversed(group.shown)
        else:
            tail += reversed(self.opening_messages)
            tail += [entry.message for entry in reversed(self.prompt)]
        return tail[count - 1 :: -1] if count else []

    @property
    def opening_messages(self) -> tuple[bytes, ...]:
        """What stands between the system messages and the verbatim part."""
        layout = self.layout
        messages: tuple[bytes, ...] = (layout.opening,) if layout.opening else ()
        if layout.leading or layout.standing:
            messages = (*map(_message_of, layout.leading), *messages, *map(_message_of, layout.standing))
        if layout.bridge and self.groups and self.groups[0].items[0].role in ("user", "tool"):
            return (*messages, _ACKNOWLEDGEMENTS[layout.shape])
        return messages

    @property
    def _excess_marks(self) -> int:
        """How many cache marks the verbatim part must lose. Those of the system messages stay."""
        if not self.verbatim_marks:
            return 0
        return max(0, self.verbatim_marks + count_marks(map(_message_of, self.prompt)) - MAX_CACHE_MARKS)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.opening_messages) + self.verbatim_shown

    @property
    def settled_length(self) -> int:
        """How many messages every later context repeats, while `lineage` is unchanged."""
        return self.length - (len(self.groups[-1].shown) if self.groups and self.groups[-1].open else 0)

    @property
    def lineage(self) -> str:
        """A cursor is valid only while this is unchanged."""
        settings = self.settings
        lineage = f"{settings.generation:x}.{settings.revision}.{self.layout.mark:x}.{settings.thinking_from}"
        return f"{lineage}-{excess}" if (excess := self._excess_marks) else lineage

    @property
    def prefix_version(self) -> tuple[int, int]:
        """Changes whenever the model would see its earlier messages differently."""
        return self.layout.mark, self.settings.thinking_from

    # New windows.

    def with_groups(self, groups: Iterable[Group]) -> "Window":
        groups = standalone(tuple(groups))
        return replace(
            self,
            groups=groups,
            verbatim_tokens=sum([group.tokens for group in groups]),
            verbatim_bytes=sum([group.size for group in groups]),
            verbatim_shown=sum([len(group.shown) for group in groups]),
            verbatim_images=sum([item.images for group in groups for item in group.items]),
            verbatim_marks=sum([item.marks for group in groups for item in group.items]),
        )

    def with_items(self, items: Iterable[Item]) -> "Window":
        thinking_from = self.settings.thinking_from
        items = [unsigned(item) if item.entry.seq < thinking_from else item for item in items]
        return self.with_groups(grouped(items, mid_turn=self.layout.mid_turn))

    def without_thinking(self) -> "Window":
        """Leaves out all thinking so far, permanently: a signature is valid only while all before it is unchanged."""
        window = replace(self, settings=replace(self.settings, thinking_from=self.last + 1))
        items = items_of(self.groups)
        return window.with_items(items) if any(item.signed for item in items) else window

    def revised(self) -> "Window":
        """Invalidates cursors, because a message that was already served has changed."""
        return replace(self, settings=replace(self.settings, revision=self.settings.revision + 1))

    def extended(self, items: Sequence[Item], *, pin: bool = False, served: tuple[int, int] | None = None) -> "Window":
        """With `items` appended. It may no longer fit. `served` is the last context's `prefix_version`."""
        window, last = self, items[-1].entry.seq
        if len(self.system) == self.last:
            leading = next((at for at, item in enumerate(items) if item.role != "system"), len(items))
            system = (*self.system, *(item.entry for item in items[:leading]))
            window = replace(window, system=system, settings=replace(self.settings, system=len(system)))
            window = window.revised() if leading and self.layout.opening else window
            items = items[leading:]
        if not window.settings.first_user and (first := next((i for i in items if i.role == "user"), None)):
            window = replace(window, settings=replace(window.settings, first_user=first.entry.seq))
        if not window.settings.counted_from:
            window = replace(window, settings=replace(window.settings, counted_from=self.last + 1))
        if pin:
            window = window.with_pins((*window.pins, *(Pin(item.entry) for item in items)))

        if self.layout.opening and not (self.layout.shape or self.settings.first_user):
            # The opening was written before any message showed the conversation's shape.
            shape = conversation_shape(item.entry.message for item in items if item.role != "system")
            window = replace(window, step_due=True) if shape.name else window

        groups = window.groups
        reopened = groups[-1:] if items and groups and groups[-1].may_take(items[0]) else ()
        mid_turn = not groups and window.layout.mid_turn
        added = regrouped(reopened[0], items) if reopened else grouped(items, mid_turn=mid_turn)
        tokens, size, shown = window.verbatim_tokens, window.verbatim_bytes, window.verbatim_shown
        for group in reopened:
            tokens, size, shown = tokens - group.tokens, size - group.size, shown - len(group.shown)
        for group in added:
            tokens, size, shown = tokens + group.tokens, size + group.size, shown + len(group.shown)
        groups = groups[: len(groups) - len(reopened)] + tuple(added)
        images, marks = window.verbatim_images, window.verbatim_marks
        for item in items:
            images, marks = images + item.images, marks + item.marks
        window = replace(
            window, last=last, groups=groups, verbatim_tokens=tokens, verbatim_bytes=size, verbatim_shown=shown,
            verbatim_images=images, verbatim_marks=marks,
        )  # fmt: skip
        if self.settings.recalled and any(item.role == "assistant" for item in items):
            window = replace(window, settings=replace(window.settings, recalled=False))
        return (
            window.without_thinking() if any(item.signed for item in items) and self._prefix_changed(served) else window
        )

    def with_pins(self, pins: Iterable[Pin]) -> "Window":
        pins = tuple(sorted(pins, key=_seq_of))
        tokens = sum([pin.entry.tokens for pin in pins]) + _PIN_FRAMING * len(pins)
        settings = replace(self.settings, pins=tuple(map(_seq_of, pins)))
        return replace(self, pins=pins, settings=settings, pin_tokens=tokens)

    def _prefix_changed(self, served: tuple[int, int] | None) -> bool:
        """Whether a reply that arrives now may have been signed for a context that will not be sent again."""
        if self.settings.recalled:
            return True
        if served is not None:
            return self.prefix_version not in (served, (0, 0))
        at = self.newest_round
        return self.settings.thinking_from > (0 if at is None else self.groups[at].first)


def restored(stored: Stored, default: Policy) -> Window:
    """The window as it was committed."""
    settings, layout = stored.settings, stored.layout
    try:
        policy = resolve_policy(default, settings.choices)
    except BadRequest:  # the daemon's default budget has shrunk since, which must not lock the conversation
        policy = resolve_policy(default, settings.choices | {"summary_tokens": None})
    entries = {entry.seq: entry for entry in stored.entries}
    system = tuple(stored_item(entries[seq], settings).entry for seq in range(1, settings.system + 1))
    window = Window(policy, settings, layout, stored.memo, stored.last, system)
    window = window.with_pins(Pin(stored_item(entries[seq], settings).entry) for seq in settings.pins)
    entries |= {entry.seq: entry for entry in layout.clips}
    return window.with_items(stored_item(entries[seq], settings) for seq in range(window.start, stored.last + 1))


def stored_item(entry: Entry, settings: Settings) -> Item:
    """A message from the store. Format 1 gave each medium a flat count and labels none, so those are counted again."""
    if entry.seq >= settings.counted_from > 0:
        return item_of(entry)
    message = unpack(entry.message)
    reading = read(message)
    if reading.media or reading.labels:
        entry = replace(entry, tokens=count_message(reading))
    return item_from(entry, message, reading)
